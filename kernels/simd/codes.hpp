// What turns a B of 4- or 8-bit codes into numbers: B = (code - zero point) * scale.
#pragma once

#include <oneapi/dnnl/dnnl_common_types.h>

#include "kernels/simd/product.hpp"

namespace graft::simd {

/// Scales or zero points, in panels with a row for each group along K.
struct parameter_panels_t {
    const std::byte *data = nullptr;
    int64_t panel_bytes = 0;
    /// A float type, s8 or u8. Without one, all values are zero.
    dnnl_data_type_t type = dnnl_data_type_undef;
};

struct codes_t {
    /// Up to so many rows of f32 decode the weights in registers, if the groups are whole words.
    static constexpr int64_t few_rows = 4;
    /// From so many rows of blocks on, it pays to widen nibbles to bytes in scratch.
    static constexpr int64_t many_rows = 5 * max_tile_rows;

    parameter_panels_t scales;
    parameter_panels_t zero_points;
    /// What the packer added to the codes to make them unsigned. The zero points still lack it.
    int32_t shift = 0;
    int64_t group = INT64_MAX; ///< So many values of k share their parameters.
    int64_t phase = 0;         ///< How far into its group the first k is.
    /// Zero unless the parameters lie in the headers of the panels.
    int64_t header_bytes_per_group = 0;
    /// For few rows of f32, it holds two floats for each element of A, its depth rounded up to 16.
    /// For more it holds B as panels of f32, and for many rows of blocks as panels of bytes.
    float *scratch = nullptr;
};

} // namespace graft::simd
