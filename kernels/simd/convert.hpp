// Copies between matrices of any type and strides, and f32 matrices with contiguous rows.
#pragma once

#include <cstdint>

#include <oneapi/dnnl/dnnl_common_types.h>

namespace graft::simd {

struct transfer_t {
    void *data;
    int64_t row_stride; ///< Strides count elements.
    int64_t col_stride;
    float *floats;
    int64_t floats_stride;
    int64_t rows;
    int64_t cols;
    bool starts_mid_byte = false; ///< For 4-bit types, which can only be loaded.
};

/// Scales and zero points, each for a group of so many rows and columns of a matrix.
struct grouped_t {
    const float *scales;
    const float *zero_points;
    int64_t row_step; ///< From one group's parameters to the next one's.
    int64_t col_step;
    int64_t rows;
    int64_t cols;
    int64_t row_phase; ///< How far into its group the matrix begins.
    int64_t col_phase;
};

/// Narrowing rounds to nearest even and saturates integers. s32 is carried bit for bit, and a
/// boolean is the number in its byte. Neither direction touches anything outside the matrices.
struct converter_t {
    void (*load)(const transfer_t &);  ///< From `data` to `floats`.
    void (*store)(const transfer_t &); ///< From `floats` to `data`.
    /// Loads codes, of 4 or 8 bits or in f32, as (code - zero point) * scale.
    void (*dequantize)(const transfer_t &, const grouped_t &);
};

converter_t converter_for(dnnl_data_type_t type);

} // namespace graft::simd
