// Many products that are each too small for the set-up of a GEMM.
#pragma once

#include <cstdint>

namespace graft::simd {

/// Matrices that are evenly spaced, with any strides.
struct strided_matrices_t {
    const float *data;
    int64_t matrix_stride;
    int64_t row_stride;
    int64_t col_stride;
};

struct small_products_t {
    static constexpr int64_t max_depth = 128;

    strided_matrices_t a;
    strided_matrices_t b;
    float *c; ///< The rows of all results follow each other, with room for a vector after the last.
    int64_t count;
    int64_t rows;
    int64_t cols;
    int64_t depth;
};

using small_multiplier_t = void (*)(const small_products_t &);
small_multiplier_t small_multiplier();

} // namespace graft::simd
