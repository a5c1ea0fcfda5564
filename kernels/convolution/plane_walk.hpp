// Takes a window over an image a plane at a time, for kernels whose vectors run along the width.
#pragma once

#include "graph/window.hpp"
#include "kernels/convolution/window_table.hpp"
#include "kernels/rows/program.hpp"
#include "kernels/simd/planes.hpp"

namespace graft {

/// A task stages a patch of the source in scratch, from any strides and type, as planes of f32 with
/// their padding. With a stride, each phase of it gets a plane of its own. A tap is then one offset
/// for all outputs of the patch, and its rows with the gaps between them are one run of positions.
class plane_walk_t {
public:
    struct problem_t {
        tensor_t source; ///< [N, spatial axes..., C]
        window_t window;
        int64_t groups;
        int64_t group_outputs = 1;
        float padding = 0;
    };

    /// The outputs of one task: a rectangle at one depth, for some groups of one image.
    struct patch_t {
        int64_t image;
        range_t groups;
        int64_t z;
        range_t y;
        range_t x;
    };

    plane_walk_t() = default;
    plane_walk_t(const problem_t &problem, const machine_t &machine);

    /// Whether the planes of the smallest patch fit the caches.
    bool is_feasible() const { return is_feasible_; }
    const loop_t &loop() const { return loop_; }
    int64_t scratch_bytes() const;
    /// What the results of one output take, with the gaps and the overrun.
    int64_t result_floats() const;

    patch_t patch_of(int64_t task) const;
    /// Comes before the task's first `stage`.
    void pad(const patch_t &patch, float *scratch) const;
    /// The job has an offset for each input of each tap, and lacks its result.
    simd::plane_job_t stage(const frame_t &frame, const patch_t &patch, int64_t group,
                            float *scratch) const;
    /// Runs a program whose axes are [N, channels, spatial axes...] on one output's results.
    void finish(const row_program_t &program, const frame_t &frame, std::byte *scratch,
                const patch_t &patch, int64_t channel, float *results) const;

private:
    /// One axis of the planes.
    struct axis_t {
        axis_t() = default;
        explicit axis_t(const window_axis_t &of_window);

        /// Of so many staged elements from `first` on, those that lie in the source.
        range_t inside(int64_t phase, range_t staged) const;
        int64_t input_at(int64_t phase, int64_t element) const {
            return window.first_input(element) + phase;
        }

        window_axis_t window;
        dims_t phases;    ///< The remainders of the taps' distances by the stride.
        int64_t halo = 0; ///< How many more elements a plane has than the patch has outputs.
    };

    void choose_patch(const machine_t &machine);
    void list_offsets();
    double cycles_per_group() const;
    int64_t planes_per_input() const;

    origin_t source_;
    data_type_t type_ = dnnl_f32;
    image_t image_;
    int64_t channel_stride_ = 0;
    simd::converter_t converter_{};
    window_axis_t depth_;
    axis_t height_;
    axis_t width_;
    int64_t images_ = 0;
    int64_t groups_ = 0;
    int64_t inputs_ = 0; ///< Of one group.
    int64_t group_outputs_ = 0;
    float padding_ = 0;

    bool is_feasible_ = false;
    int64_t patch_groups_ = 1;
    int64_t patch_rows_ = 1;
    int64_t patch_cols_ = 1;
    int64_t pitch_ = 0; ///< From one row of a plane to the next.
    int64_t plane_floats_ = 0;
    std::vector<int32_t> offsets_;
    loop_t loop_;
};

/// Whether the width of an image, [N, spatial axes..., C], is contiguous.
inline bool has_planes(const tensor_t &image) {
    return image.stride(-2) == 1 && image.dim(-2) > 1;
}

} // namespace graft
