// Copies of matrices whose two sides run different ways.
#if defined(GRAFT_SIMD_TRANSPOSITION_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_TRANSPOSITION_INL
#undef GRAFT_SIMD_TRANSPOSITION_INL
#else
#define GRAFT_SIMD_TRANSPOSITION_INL
#endif

#include <algorithm>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Any strides on both sides, through a small contiguous buffer.
template <class From, class To>
void copy_scattered(const From *from, int64_t from_row, int64_t from_col, To *to, int64_t to_row,
                    int64_t to_col, int64_t rows, int64_t cols) {
    // Short rows would be all loop overhead, so the longer side makes the inner loop.
    if (cols < lanes && rows > cols) {
        std::swap(rows, cols);
        std::swap(from_row, from_col);
        std::swap(to_row, to_col);
    }
    for (int64_t row = 0; row < rows; ++row, from += from_row, to += to_row) {
        if constexpr (std::is_same_v<From, To>) {
#pragma GCC unroll 4
            for (int64_t col = 0; col < cols; ++col)
                to[col * to_col] = from[col * from_col];
        } else if constexpr (std::is_same_v<From, hwy::bfloat16_t>) {
            // Widening is a shift, which is quicker than a vector that waits for its own lanes.
#pragma GCC unroll 4
            for (int64_t col = 0; col < cols; ++col) {
                const uint32_t bits = hwy::BitCastScalar<uint16_t>(from[col * from_col]);
                to[col * to_col] = hwy::BitCastScalar<float>(bits << 16);
            }
        } else {
            From gathered[lanes] = {};
            To converted[lanes];
            for (int64_t col = 0; col < cols; col += lanes) {
                const int64_t count = std::min(lanes, cols - col);
                for (int64_t lane = 0; lane < count && from_col != 1; ++lane)
                    gathered[lane] = from[(col + lane) * from_col];
                store(from_col == 1 ? load_up_to(from + col, count) : load(gathered), converted);
                for (int64_t lane = 0; lane < count; ++lane)
                    to[(col + lane) * to_col] = converted[lane];
            }
        }
    }
}

/// Four elements for each 128-bit block, the blocks `step` elements apart.
template <class D, class T>
HWY_INLINE hn::Vec<D> load_blocks(D floats, const T *from, int64_t step) {
    if constexpr (hn::MaxLanes(D()) == 4) {
        return load(from, floats);
    } else {
        const hn::Half<D> half;
        const T *upper = from + hn::MaxLanes(half) / 4 * step;
        return hn::Combine(floats, load_blocks(half, upper, step), load_blocks(half, from, step));
    }
}

/// In blocks of four rows and `Width` columns, of which there is at least one. Loads do the part of
/// the transposition that crosses 128 bits.
template <int64_t Width, class From, class To>
HWY_INLINE void transpose_in_blocks(const From *from, int64_t from_stride, To *to,
                                    int64_t to_stride, int64_t rows, int64_t cols) {
    const auto copy_block = [=](const From *corner, To *to_corner) GRAFT_LAMBDA {
        vector_t block[4];
        GRAFT_UNROLLED(i, 4)
            block[i] =
                load_blocks(f32s, corner + i * from_stride, Width == lanes ? 4 * from_stride : 0);
        transpose_blocks(block);
        GRAFT_UNROLLED(i, 4)
            store_up_to(block[i], to_corner + i * to_stride, Width);
    };
    // A last block that would be ragged overlaps the one before it.
    for (int64_t next_col = 0; next_col < cols; next_col += Width) {
        const int64_t col = std::min(next_col, cols - Width);
        const From *corner = from + col * from_stride;
        const From *const last = corner + rows - 4;
        for (To *to_corner = to + col; corner < last; corner += 4, to_corner += 4 * to_stride)
            copy_block(corner, to_corner);
        copy_block(last, to + col + (rows - 4) * to_stride);
    }
}

/// Two or three planes, each of at least a vector, become gapless pixels.
HWY_INLINE void interleave(const float *planes, int64_t stride, int64_t channels, float *pixels,
                           int64_t count) {
    for (int64_t next = 0; next < count; next += lanes) {
        const int64_t at = std::min(next, count - lanes);
        const vector_t first = load(planes + at);
        const vector_t second = load(planes + stride + at);
        if (channels == 2)
            hn::StoreInterleaved2(first, second, f32s, pixels + 2 * at);
        else
            hn::StoreInterleaved3(first, second, load(planes + 2 * stride + at), f32s,
                                  pixels + 3 * at);
    }
}

/// The other way.
HWY_INLINE void deinterleave(const float *pixels, int64_t channels, float *planes, int64_t stride,
                             int64_t count) {
    for (int64_t next = 0; next < count; next += lanes) {
        const int64_t at = std::min(next, count - lanes);
        vector_t values[3];
        if (channels == 2) {
            hn::LoadInterleaved2(f32s, pixels + 2 * at, values[0], values[1]);
        } else {
            hn::LoadInterleaved3(f32s, pixels + 3 * at, values[0], values[1], values[2]);
            store(values[2], planes + 2 * stride + at);
        }
        store(values[0], planes + at);
        store(values[1], planes + stride + at);
    }
}

/// to[row][col] = from[col][row]
template <class From, class To>
void copy_transposed(const From *from, int64_t from_stride, To *to, int64_t to_stride, int64_t rows,
                     int64_t cols) {
    if constexpr (std::is_same_v<From, To>) {
        if ((cols == 2 || cols == 3) && to_stride == cols && rows >= lanes)
            return interleave(from, from_stride, cols, to, rows);
        if ((rows == 2 || rows == 3) && from_stride == rows && cols >= lanes)
            return deinterleave(from, rows, to, to_stride, cols);
    }
    if (rows < 4 || cols < 4)
        copy_scattered(from, 1, from_stride, to, to_stride, 1, rows, cols);
    else if (cols < lanes)
        transpose_in_blocks<4>(from, from_stride, to, to_stride, rows, cols);
    else
        transpose_in_blocks<lanes>(from, from_stride, to, to_stride, rows, cols);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
