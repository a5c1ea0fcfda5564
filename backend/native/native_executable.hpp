// A plan, bound to the ids, the order of tensors and the engine of one compile.
#pragma once

#include "backend/backend.hpp"
#include "backend/native/plan_cache.hpp"
#include "backend/native/ports.hpp"

namespace graft {

class native_executable_t final : public executable_t,
                                  public std::enable_shared_from_this<native_executable_t> {
public:
    native_executable_t(std::shared_ptr<const plan_t> plan, const ports_t &ports,
                        const compile_request_t &request);

    void execute(const execute_request_t &request) const override;
    logical_tensor_t query(size_t id) const override;
    std::span<const dnnl_graph_inplace_pair_t> inplace_pairs() const override {
        return inplace_pairs_;
    }
    int64_t scratchpad_bytes() const override;
    summary_t summary() const override;

private:
    struct call_state_t;

    void bind(const execute_request_t &request, call_state_t &state) const;
    std::byte *usable_scratchpad(const_dnnl_graph_tensor_t scratchpad) const;

    std::shared_ptr<const plan_t> plan_;
    ports_t ports_; ///< With `given` completed.
    size_t host_scalars_ = 0;
    std::vector<dnnl_graph_inplace_pair_t> inplace_pairs_;
    std::shared_ptr<scratch_pool_t> scratch_pool_;
    std::shared_ptr<constant_cache_t::owner_t> owner_;
};

} // namespace graft
