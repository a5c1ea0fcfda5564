// Any convolution, by its definition.
#pragma once

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/convolver.hpp"
#include "kernels/matmul/tiling.hpp"

namespace graft {

/// In f32. A simple epilogue is done in registers, or for narrower types in one pass over each
/// task's tile. Any other is a row program on that tile.
class direct_kernel_t final : public convolution_base_t {
public:
    /// The source has contiguous channels. It is f32 unless the filter is depthwise.
    explicit direct_kernel_t(convolution_t problem) : problem_(std::move(problem)) {}

    const char *name() const override {
        if (problem_.filter.has_narrow_groups()) return "narrow_groups";
        return problem_.filter.is_depthwise() ? "depthwise" : "convolution";
    }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;
    bool finishes_in_registers() const { return finishing_ && finishing_->is_in_f32(); }
    void run_task(const frame_t &frame, int64_t task, int worker) const;

    convolution_t problem_;
    image_t image_;
    convolver_t convolver_;
    tiling_t tiling_;
    std::optional<finishing_t> finishing_; ///< If the epilogue is simple.
    row_program_t epilogue_;               ///< Otherwise.
    simd::narrow_finisher_t finisher_ = simd::narrow_finisher();
    private_scratch_t convolver_scratch_;
    private_scratch_t tile_; ///< The sums of one task, unless they are finished in registers.
    private_scratch_t epilogue_scratch_;
};

} // namespace graft
