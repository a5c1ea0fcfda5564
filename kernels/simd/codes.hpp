// Microkernels for a B of 4- or 8-bit codes: B = (code - zero point) * scale.
#pragma once

#include "kernels/simd/microkernels.hpp"

namespace graft::simd {

struct codes_t {
    const uint32_t *words; ///< Panels, as `code_packer_t` makes them.
    int64_t word_stride;   ///< From one panel to the next.
    bool is_signed;
    /// Panels of f32 with a row for each group. Null stands for ones, or zeros.
    const float *scales = nullptr;
    const float *zero_points = nullptr;
    int64_t parameter_stride = 0;
    int64_t group = INT64_MAX; ///< So many values of k share their parameters.
    int64_t phase = 0;         ///< How far into its group the first k is.
};

/// So many values of k share a step in an integer product.
inline constexpr int64_t pair_block = 512;

struct code_microkernels_t {
    static constexpr int64_t max_rows = 4;

    /// Into f32 panels of [depth, panel_cols].
    void (*decode)(const codes_t &, int64_t depth, int64_t cols, float *panels,
                   int64_t panel_stride);
    /// For up to `max_rows`, decoding in registers. Groups must be whole words. The product's B is
    /// not used, and `scratch` holds two floats for each element of A, its depth rounded up to 16.
    void (*multiply)(const codes_t &, const product_t &, float *scratch);

    /// Into the B of `microkernels_t::pairs`, for a depth of up to `pair_block` in groups of even
    /// size. If `exact`, there is one group and the integers are code - zero point. Otherwise the
    /// weights are rounded to 12 bits.
    void (*decode_pairs)(const codes_t &, int64_t depth, int64_t cols, float *panels,
                         int64_t panel_stride, bool exact);
    /// One row of its A, each block of k in the room that it had in f32, with 16 floats to spare at
    /// the end. A `step` of zero rounds each block to 12 bits by a step of its own.
    void (*to_pairs)(const float *row, int64_t depth, float step, float *pairs);
};

code_microkernels_t code_microkernels_for(int64_t bits);

} // namespace graft::simd
