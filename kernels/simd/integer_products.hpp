// Products of codes with an A that has been turned into integers, a block of k at a time.
#pragma once

#include "kernels/simd/codes.hpp"

namespace graft::simd {

/// A block of a row of A in 16 bits. A shorter one has its step right after its last pair.
struct pair_block_t {
    static constexpr int64_t depth = 512;

    int16_t values[depth];
    float step;
};

/// A block of a row of A in 8 bits, ordered as the low and high nibbles of B come.
struct byte_block_t {
    static constexpr int64_t depth = 32;

    int8_t even[depth / 2];
    int8_t odd[depth / 2];
    float step;
    float sum; ///< Of the integers.
};

struct integer_microkernels_t {
    /// Converts a row of A. A `step` of zero rounds each block to 12 bits by a step of its own.
    void (*to_pairs)(const float *row, int64_t depth, float step, pair_block_t *blocks);
    /// Into the B of `multiply_pairs`, for one block in groups of even size. If `exact`,
    /// there is one group and the integers are code - zero point. Otherwise they have 12 bits.
    void (*decode_pairs)(const codes_t &, int64_t depth, int64_t cols, float *panels,
                         int64_t panel_stride, bool exact);
    /// Like `microkernels_t::panels`, but each element of A and B is two s16 along k, and their
    /// products are summed exactly. One more element after the last, in f32, is the step of its
    /// row or column.
    void (*multiply_pairs)(const product_t &);

    /// Rounds a row of A, of whole blocks.
    void (*to_bytes)(const float *row, int64_t depth, byte_block_t *blocks);
    /// Such rows times 4-bit codes whose groups are whole blocks. The product's B is not used.
    void (*multiply_bytes)(const codes_t &, const product_t &);
};

integer_microkernels_t integer_microkernels_for(int64_t bits);

} // namespace graft::simd
