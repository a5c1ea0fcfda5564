// MatMuls of one source whose results differ in width, as those of grouped-query attention do.
#pragma once

#include "kernels/matmul/matmul_kernel.hpp"

namespace graft {

/// One parallel loop over the tasks of them all, as if their weights stood side by side.
class sibling_kernel_t final : public kernel_base_t {
public:
    /// Each has one MatMul. They are needed until the kernel is compiled.
    explicit sibling_kernel_t(std::span<const matmul_problem_t> problems) : problems_(problems) {}

    const char *name() const override { return "sibling_matmuls"; }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;
    loop_t joint_loop(bool is_packed, int cores) const;
    void run_task(bool is_packed, const frame_t &frame, int64_t task, int worker) const;

    std::span<const matmul_problem_t> problems_;
    std::vector<std::unique_ptr<const matmul_kernel_t>> members_;
    split_t direct_split_;
    split_t cached_split_;
};

} // namespace graft
