// The transforms of Winograd's F(m x m, 3 x 3), which makes a tile of m x m outputs from products
// at (m + 2) x (m + 2) points. The values of one point lie `point_stride` after those of the last.
#pragma once

#include "kernels/simd/finish.hpp"

namespace graft::simd {

struct winograd_t {
    /// From nine taps, `tap_stride` apart, of `count` weights each in whole vectors.
    void (*weights)(const float *taps, int64_t tap_stride, int64_t count, float *points,
                    int64_t point_stride);
    /// From the pixels of one tile, whose addresses are `pixel_stride` apart. Writes whole vectors.
    void (*input)(const void *const *pixels, int64_t pixel_stride, int64_t channels, float *points,
                  int64_t point_stride);
    /// To the first `height` x `width` pixels of a tile, in an image whose rows have `row_pixels`.
    void (*output)(const float *points, int64_t point_stride, int64_t channels, const finish_t &,
                   int64_t row_pixels, int64_t height, int64_t width);
};

/// `tile` is 2 or 4.
winograd_t winograd_for(int64_t tile);

} // namespace graft::simd
