// oneDNN's own graph backend, as one backend among others.
#pragma once

#include <mutex>

#include "backend/backend.hpp"
#include "backend/stock/stock_api.hpp"

namespace graft {

std::shared_ptr<const backend_t> make_stock_backend();

class stock_executable_t final : public executable_t {
public:
    stock_executable_t(std::shared_ptr<dnnl_graph_partition> partition,
                       const compile_request_t &request);

    void execute(const execute_request_t &request) const override;
    logical_tensor_t query(size_t id) const override;
    std::span<const dnnl_graph_inplace_pair_t> inplace_pairs() const override;
    int64_t scratchpad_bytes() const override;

    /// For the GPU interop functions, which are passed straight on.
    const_dnnl_graph_compiled_partition_t handle() const { return compiled_.get(); }

private:
    stock_handle_t<dnnl_graph_compiled_partition> compile() const;

    std::shared_ptr<dnnl_graph_partition> partition_;
    std::vector<logical_tensor_t> inputs_;
    std::vector<logical_tensor_t> outputs_;
    dnnl_engine_t engine_;
    bool needs_constant_cache_ = false; ///< It was compiled for a CPU while the cache was on.
    bool may_cache_constants_ = false;
    stock_handle_t<dnnl_graph_compiled_partition> compiled_;

    // What stock compiled with its constant cache on crashes once that is off. This then runs.
    mutable std::once_flag uncached_once_;
    mutable stock_handle_t<dnnl_graph_compiled_partition> uncached_;
};

} // namespace graft
