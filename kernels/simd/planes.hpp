// Windows over planes of pixels, with the vectors along the width and not along the channels.
#pragma once

#include <cstdint>
#include <span>

namespace graft::simd {

/// A run of positions in staged planes. Position p reads `source[offset + p]` for each offset.
struct plane_job_t {
    const float *source;
    std::span<const int32_t> offsets;
    int64_t positions; ///< Both sides have room for `plane_overrun` more.
    float *result;
};

/// A few neighbouring outputs of a filter, with a weight for each of the job's offsets.
struct plane_filter_t {
    const float *weights;
    int64_t weights_stride; ///< From one offset's to the next one's.
    const float *bias;
    int64_t outputs;
    int64_t result_stride; ///< From one output's positions to the next one's.
};

/// The microkernels work in whole tiles, which on the widest target have so many positions.
inline constexpr int64_t plane_overrun = 128;

struct plane_microkernels_t {
    int64_t most_outputs; ///< Of a filter. It divides the width of a panel.
    void (*convolve)(const plane_job_t &, const plane_filter_t &);
    /// The largest value under each window, or NaN if there is one.
    void (*maximum)(const plane_job_t &);
    void (*average)(const plane_job_t &);
};

plane_microkernels_t plane_microkernels();

} // namespace graft::simd
