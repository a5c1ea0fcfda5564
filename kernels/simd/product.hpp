// What a microkernel is given to do: C (+)= A B, for one block.
#pragma once

#include <cstddef>
#include <cstdint>

#include "base/range.hpp"

namespace graft::simd {

/// MR. Six rows of two or four vectors leave enough registers for B and a broadcast value of A.
inline constexpr int64_t max_tile_rows = 6;

/// Memory that the caller will read next, as evenly spaced runs of bytes. The microkernels ask for
/// it a few lines at a time, so that it arrives while they compute.
struct lookahead_t {
    const std::byte *first = nullptr;
    int64_t runs = 0;
    int64_t run_bytes = 0;
    int64_t run_stride = 0;

    /// Number `index` of so many shares. The prefetcher walks four runs at a time, so many runs are
    /// shared out in fours, and a few are each cut along their length.
    lookahead_t part(int64_t index, int64_t count) const {
        if (runs > 4) {
            const int64_t share = round_up(ceil_div(runs, count), 4);
            const range_t own = range_t::block(index, share, runs);
            if (own.size <= 0) return {};
            return {first + own.begin * run_stride, own.size, run_bytes, run_stride};
        }
        const int64_t share = round_up(ceil_div(run_bytes, count), cache_line);
        return {first + index * share, runs, share, run_stride};
    }
};

struct codes_t;
struct finish_t;

/// The rows of A are contiguous. Those of C are too, and have room up to the end of a panel.
struct product_t {
    const std::byte *a;
    int64_t a_stride; ///< In bytes. The other strides count elements of B and of C.
    const void *b;
    int64_t b_stride;     ///< From one row of a panel to the next, or from one column to the next.
    int64_t panel_stride; ///< From one panel to the next.
    float *c;
    int64_t c_stride;
    int64_t rows;    ///< M
    int64_t cols;    ///< N
    int64_t depth;   ///< K
    bool accumulate; ///< C += A B, rather than C = A B.
    lookahead_t ahead;
    const codes_t *codes = nullptr; ///< For a microkernel that applies B's scales itself.
    /// For a matrix unit, whose K is then whole steps: where each step's cache line of a row of A
    /// lies, in bytes from the row. Null if they follow each other.
    const int64_t *a_steps = nullptr;
    /// For panels of floats in f32: the sums then go this way, and not to C.
    const finish_t *finish = nullptr;
};

} // namespace graft::simd
