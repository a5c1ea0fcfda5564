// A convolution with dense groups, in bf16 or int8.
#pragma once

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/padded_image.hpp"
#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/tiling.hpp"

namespace graft {

/// A GEMM whose A is the windows. They are gathered into L1 a few at a time, so any row of the dot
/// table serves, with any number of channels. A matrix unit rather reads a padded copy. The sums
/// stay exact, or in f32, until one pass applies the filter's factors and stores the result in its
/// type.
class narrow_convolution_kernel_t final : public convolution_base_t {
public:
    /// The source has contiguous channels, and the type that the operands say.
    narrow_convolution_kernel_t(convolution_t problem, const dot_operands_t &operands)
        : problem_(std::move(problem)), operands_(operands) {}

    const char *name() const override { return "convolution"; }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;
    void plan_gemm(const machine_t &machine);
    product_work_t work() const;
    simd::narrow_finish_t load_factors(const frame_t &frame, range_t channels, int worker) const;
    void run_task(const frame_t &frame, int64_t task, int worker) const;

    convolution_t problem_;
    dot_operands_t operands_;
    int64_t depth_ = 0; ///< K: the taps times the inputs of a group.
    int64_t cols_ = 0;  ///< N: the outputs of a group.
    image_t image_;
    // The windows come from the first of these that is set.
    std::optional<tensor_t> pixel_rows_; ///< The source as [pixels, channels].
    std::optional<padded_image_t> padded_;
    window_table_t table_;
    gemm_t gemm_;
    tiling_t tiling_;
    std::optional<finishing_t> finishing_; ///< If the epilogue is done in that same pass.
    row_program_t epilogue_;               ///< Otherwise.

    private_scratch_t window_scratch_;
    private_scratch_t gemm_scratch_;
    private_scratch_t factors_; ///< Of one task's channels, and then their zero points.
    private_scratch_t tile_;    ///< What `epilogue_` reads.
    private_scratch_t epilogue_scratch_;
};

} // namespace graft
