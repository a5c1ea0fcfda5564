// A convolution that leaves the arithmetic to one of oneDNN's primitives.
#pragma once

#include "kernels/convolution/convolution_base.hpp"
#include "runtime/primitives.hpp"

namespace graft {

/// Declines unless oneDNN has optimised code for the convolution.
class primitive_convolution_kernel_t final : public convolution_base_t {
public:
    /// The source is f32 and dense, and so is the result. There is no residual.
    primitive_convolution_kernel_t(convolution_t problem, finishing_t finishing)
        : problem_(std::move(problem)), finishing_(std::move(finishing)) {}

    const char *name() const override { return "onednn_convolution"; }

private:
    refusal_t compile_impl(const context_t &context) override;
    void execute_impl(const call_t &call) const override;

    convolution_t problem_;
    finishing_t finishing_;
    primitive_t convolution_, reorder_;
    worker_scratch_t reordered_, scratch_;
};

} // namespace graft
