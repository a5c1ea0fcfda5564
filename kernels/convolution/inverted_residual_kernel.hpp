// Expand, depthwise and project in one pass, so that the wide tensors never leave the cache.
#pragma once

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/convolver.hpp"

namespace graft {

/// A task walks down a band of an image a few rows at a time. It keeps the expanded rows that the
/// window still needs in a ring, so only those at the band's edges are computed twice.
class inverted_residual_kernel_t final : public convolution_base_t {
public:
    enum stage_t : uint8_t { expand, depthwise, project, stages };

    /// The first source is f32 with contiguous channels.
    explicit inverted_residual_kernel_t(std::array<convolution_t, stages> problems)
        : problems_(std::move(problems)) {}

    const char *name() const override { return "inverted_residual"; }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        return unshared(finishings_[project].inplace_pairs());
    }
    void execute_impl(const call_t &call) const override;
    /// Chooses the tasks, or refuses if three separate convolutions would do as well.
    refusal_t cut_into_bands(double cycles, const machine_t &machine);
    void reserve_buffers();
    void run_task(const frame_t &frame, int64_t task, int worker) const;

    std::array<convolution_t, stages> problems_;
    std::array<finishing_t, stages> finishings_;
    std::array<convolver_t, stages> convolvers_;
    image_t source_;
    image_t ring_;          ///< The expanded rows that the depthwise window still needs.
    image_t filtered_;      ///< The depthwise result of one step.
    int64_t band_rows_ = 0; ///< The output rows of one task.
    int64_t bands_ = 0;     ///< In one image.
    int64_t step_rows_ = 0; ///< The output rows that go through all three stages together.
    split_t split_;

    private_scratch_t ring_scratch_;
    private_scratch_t filtered_scratch_;
    private_scratch_t convolver_scratch_; ///< The three stages use it in turn.
};

} // namespace graft
