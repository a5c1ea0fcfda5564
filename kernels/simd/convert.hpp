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

/// Narrowing rounds to nearest even and saturates integers. s32 is carried bit for bit, and a
/// boolean is the number in its byte. Neither direction touches anything outside the matrices.
struct converter_t {
    void (*load)(const transfer_t &);  ///< From `data` to `floats`.
    void (*store)(const transfer_t &); ///< From `floats` to `data`.
};

converter_t converter_for(dnnl_data_type_t type);

} // namespace graft::simd
