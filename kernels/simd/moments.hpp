// The sums of values and of their squares, in f64.
#pragma once

#include <cstdint>

#include <oneapi/dnnl/dnnl_common_types.h>

namespace graft::simd {

/// One of each for every column, with room up to a multiple of `col_unit`.
struct moments_t {
    static constexpr int64_t col_unit = 16;

    double *sums;
    double *squares;
    int64_t cols;
};

/// Adds so many contiguous floats, as rows of which the last may be short.
using moments_absorber_t = void (*)(const void *data, int64_t count, const moments_t &);
moments_absorber_t moments_absorber(dnnl_data_type_t type);

} // namespace graft::simd
