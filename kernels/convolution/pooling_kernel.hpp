// MaxPool and AvgPool.
#pragma once

#include "kernels/convolution/window_table.hpp"
#include "kernels/kernel_base.hpp"
#include "kernels/simd/pooling.hpp"

namespace graft {

class pooling_kernel_t final : public kernel_base_t {
public:
    /// Both tensors are [N, spatial axes..., C] in f32. The source has contiguous channels, and the
    /// result is dense.
    pooling_kernel_t(const op_t &op, const window_t &window, tensor_t source, tensor_t result);

    const char *name() const override { return "pooling"; }

private:
    refusal_t compile_impl(const context_t &context) override;
    void execute_impl(const call_t &call) const override;
    void pool(const frame_t &frame, range_t pixels, range_t channels) const;

    window_t window_;
    tensor_t source_;
    tensor_t result_;
    bool takes_maximum_;
    bool counts_padding_; ///< Whether an average divides by the taps of the whole window.
    simd::pooling_microkernel_t microkernel_;
    int64_t pixels_ = 0; ///< Of the result, in the whole batch.
    int64_t task_pixels_ = 0;
    int64_t task_channels_ = 0;
    int64_t channel_tasks_ = 1; ///< The tasks that share the same pixels.
    split_t split_;
};

} // namespace graft
