// Microkernels for a B of 4- or 8-bit codes: B = (code - zero point) * scale.
#pragma once

#include "kernels/simd/microkernels.hpp"

namespace graft::simd {

struct codes_t {
    const uint32_t *words; ///< Panels, as `code_packer_t` makes them.
    int64_t word_stride;   ///< From one panel to the next.
    bool is_signed;
    /// Panels of f32 with a row for each group.
    const float *scales;
    const float *zero_points;
    int64_t parameter_stride;
    int64_t group = INT64_MAX; ///< So many values of k share their parameters.
    int64_t phase = 0;         ///< How far into its group the first k is.
};

struct code_microkernels_t {
    static constexpr int64_t max_rows = 4;

    /// Makes so many rows of words in whole panels, from codes that are contiguous along their
    /// rows.
    void (*gather_words)(const std::byte *corner, int64_t row_bytes, int64_t words, int64_t panels,
                         uint32_t *to, int64_t panel_stride);
    /// Into f32 panels of [depth, panel_cols].
    void (*decode)(const codes_t &, int64_t depth, int64_t cols, float *panels,
                   int64_t panel_stride);
    /// For up to `max_rows`, decoding in registers. Groups must be whole words. The product's B is
    /// not used, and `scratch` holds two floats for each element of A, its depth rounded up to 16.
    void (*multiply)(const codes_t &, const product_t &, float *scratch);
};

code_microkernels_t code_microkernels_for(int64_t bits);

} // namespace graft::simd
