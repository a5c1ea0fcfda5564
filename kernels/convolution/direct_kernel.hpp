// Any convolution, by its definition.
#pragma once

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/convolver.hpp"
#include "kernels/matmul/tiling.hpp"

namespace graft {

/// A simple epilogue is done in registers. Any other is a row program on each task's tile.
class direct_kernel_t final : public convolution_base_t {
public:
    /// The source is f32 with contiguous channels.
    explicit direct_kernel_t(convolution_t problem) : problem_(std::move(problem)) {}

    const char *name() const override {
        if (problem_.filter.has_narrow_groups()) return "narrow_groups";
        return problem_.filter.is_depthwise() ? "depthwise" : "convolution";
    }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;
    void run_task(const frame_t &frame, int64_t task, int worker) const;

    convolution_t problem_;
    image_t image_;
    convolver_t convolver_;
    tiling_t tiling_;
    std::optional<finishing_t> finishing_; ///< If the epilogue is done in registers.
    row_program_t epilogue_;               ///< Otherwise.
    private_scratch_t convolver_scratch_;
    private_scratch_t tile_; ///< The sums of one task, which `epilogue_` reads.
    private_scratch_t epilogue_scratch_;
};

} // namespace graft
