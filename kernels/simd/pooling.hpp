// The inner loop of pooling.
#pragma once

#include <array>
#include <cstdint>

namespace graft::simd {

/// Neighbouring outputs whose windows have the same taps inside the source.
struct pooling_job_t {
    const float *corner;                ///< Of the first window. Channels are contiguous.
    std::array<int64_t, 3> taps;        ///< Along the depth, the height and the width.
    std::array<int64_t, 3> tap_strides; ///< From one tap to the next along each, in floats.
    int64_t window_stride;              ///< From one pixel's window to the next one's.
    int64_t pixels;
    int64_t channels;
    float divisor; ///< Of an average.
    float *result; ///< Dense.
};

using pooling_microkernel_t = void (*)(const pooling_job_t &);

/// For windows of up to so many taps. A maximum passes NaN on.
pooling_microkernel_t pooling_microkernel(bool takes_maximum, int64_t taps);

} // namespace graft::simd
