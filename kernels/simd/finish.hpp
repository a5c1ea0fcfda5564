// What the microkernels in f32 do to their sums on the way out of the registers.
#pragma once

#include <cstdint>
#include <limits>

namespace graft::simd {

/// out = clamp(sum + bias + residual). `out` may be the residual itself, and
/// nothing past the last column is touched in either.
struct finish_t {
    const float *bias; ///< With room up to the next whole vector.
    float *out;
    int64_t out_stride;
    const float *residual = nullptr;
    int64_t residual_stride = 0;
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();

    /// The same for the part of the result that begins at this row and column.
    finish_t from(int64_t row, int64_t col) const {
        return {.bias = bias + col,
                .out = out + row * out_stride + col,
                .out_stride = out_stride,
                .residual = residual == nullptr ? nullptr : residual + row * residual_stride + col,
                .residual_stride = residual_stride,
                .low = low,
                .high = high};
    }
};

} // namespace graft::simd
