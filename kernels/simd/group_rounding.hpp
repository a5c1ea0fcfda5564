// Rounds groups of weights to codes, on the grid that gives the least error.
#pragma once

#include <cstdint>

namespace graft::simd {

/// So many channels are rounded at once, one in each lane. Every target's width divides it.
inline constexpr int64_t rounded_channels = 16;

/// One group of each channel.
struct group_rounding_t {
    /// [depth, rounded_channels]. The codes replace them, as floats that each hold one byte.
    float *weights;
    int64_t depth;
    const float *factors;    ///< [depth]. The weights are multiplied by them first.
    const float *importance; ///< [depth], in (0, 1]. What each squared error counts for.
    /// [rounded_channels]. They are exact in bf16, and NaN for a group that is not finite.
    float *scales;
    float *zero_points; ///< [rounded_channels]
};

using group_rounder_t = void (*)(const group_rounding_t &);

/// For unsigned codes of 4 or 8 bits. The first of two in a byte is its low half.
group_rounder_t group_rounder_for(int64_t bits);

} // namespace graft::simd
