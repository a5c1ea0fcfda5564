// The provider of one session, as ONNX Runtime calls it.
#pragma once

#include "provider/group.hpp"
#include "provider/ort.hpp"

namespace graft::provider {

class execution_provider_t : public OrtEp {
public:
    explicit execution_provider_t(options_t options);

private:
    void claim_nodes(Ort::ConstGraph graph, OrtEpGraphSupportInfo *support);

    /// ONNX Runtime may release the provider before the nodes that it has compiled.
    std::shared_ptr<session_t> session_;
};

} // namespace graft::provider
