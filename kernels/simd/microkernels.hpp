// The innermost loops of matrix multiplication: C (+)= A B, with A and C in f32.
#pragma once

#include <cstddef>
#include <cstdint>

#include <oneapi/dnnl/dnnl_common_types.h>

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
            return {first + index * share * run_stride, share, run_bytes, run_stride};
        }
        const int64_t share = round_up(ceil_div(run_bytes, count), cache_line);
        return {first + index * share, runs, share, run_stride};
    }
};

/// Strides count elements. The rows of A are contiguous. Those of C are too, and have room up to
/// the next multiple of `panel_cols`.
struct product_t {
    const float *a;
    int64_t a_stride;
    const void *b;
    int64_t b_stride; ///< `panels`: from one k to the next. `dots`: from one column to the next.
    int64_t panel_stride; ///< `panels` only.
    float *c;
    int64_t c_stride;
    int64_t rows;    ///< M
    int64_t cols;    ///< N
    int64_t depth;   ///< K
    bool accumulate; ///< C += A B, rather than C = A B.
    lookahead_t ahead;
};

struct microkernels_t {
    int64_t lanes;
    int64_t panel_cols;
    /// B is a row of panels, each of `panel_cols` columns that are contiguous for each k. It is
    /// read in whole vectors, so up to the next multiple of `lanes`.
    void (*panels)(const product_t &);
    /// Each column of B is contiguous. Nothing outside B is read.
    void (*dots)(const product_t &);
};

/// For a B of f32, bf16 or f16.
microkernels_t microkernels_for(dnnl_data_type_t type);

} // namespace graft::simd
