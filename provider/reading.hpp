// From ONNX Runtime's graph to the provider's.
#pragma once

#include "provider/model.hpp"
#include "provider/ort.hpp"

namespace graft::provider {

/// The nodes are those of `graph.GetNodes()`, in that order. The constants are borrowed.
model_t read_model(Ort::ConstGraph graph);

/// Borrowed too. Its rank has to be one that the core takes.
host_tensor_t read_tensor(Ort::ConstValue value);

} // namespace graft::provider
