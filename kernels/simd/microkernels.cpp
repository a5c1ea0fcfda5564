// The dot-product microkernel, for a B whose columns are contiguous, and the table of microkernels.
#include "kernels/simd/microkernels.hpp"

#include <algorithm>

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/microkernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/outer_products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The sum of a vector's 128-bit blocks.
template <class D>
HWY_INLINE hn::Vec128<float> add_blocks(D /*floats*/, hn::Vec<D> value) {
    if constexpr (hn::MaxLanes(D()) == 4) {
        return value;
    } else {
        const hn::Half<D> half;
        return add_blocks(half, hn::LowerHalf(half, value) + hn::UpperHalf(half, value));
    }
}

/// MR and NR. Twelve sums, three vectors of A and one of B fill sixteen registers.
constexpr int64_t dot_mr = 3;
constexpr int64_t dot_nr = 4;
/// MC and KC. A band of so many rows shares one reading of B, so many values of k at a time, which
/// stay in L1.
constexpr int64_t dot_mc = 18;
constexpr int64_t dot_kc = 512;

/// Four columns of B, against which all rows of a band are run.
template <class T>
struct dot_columns_t {
    const T *columns[dot_nr];
    int64_t first_col;
    /// Elements from the running block of k to the next. The tiles take turns to prefetch two
    /// columns of it.
    int64_t to_next_block;
    int64_t next_to_prefetch; ///< A column, or NR if none is left.
    prefetcher_t prefetcher;  ///< Takes their place if the caller knows what comes next.
    vector_t partial_sums[dot_mc][dot_nr]; ///< Carried from one block of k to the next.
};

/// The dot products of some rows of A with the columns, with a partial sum in each lane.
template <class T, int64_t Rows, int64_t Cols>
HWY_INLINE void dot_tile(const product_t &job, dot_columns_t<T> &b, int64_t row, range_t k_block) {
    const int64_t a_stride = job.a_stride;
    const int64_t end = k_block.end();
    const float *a = job.a + row * a_stride;
    auto *partial_sums = b.partial_sums + row % dot_mc;
    const T *columns[dot_nr];
    vector_t sums[Rows][dot_nr];
    GRAFT_UNROLLED(j, dot_nr) {
        columns[j] = b.columns[j];
        GRAFT_UNROLLED(i, Rows)
            sums[i][j] = k_block.begin == 0 ? hn::Zero(f32s) : partial_sums[i][j];
    }

    const auto step = [&](const auto &read) GRAFT_LAMBDA {
        vector_t sources[Rows];
        GRAFT_UNROLLED(i, Rows)
            sources[i] = read(a + i * a_stride);
        GRAFT_UNROLLED(j, Cols) {
            const vector_t weights = read(columns[j]);
            GRAFT_UNROLLED(i, Rows)
                accumulate(sums[i][j], sources[i], weights);
        }
    };
    b.prefetcher.advance();
    int64_t k = k_block.begin;
    if (Rows > 1 && b.next_to_prefetch < dot_nr) {
        const T *first = b.columns[b.next_to_prefetch] + b.to_next_block;
        const T *second = b.columns[b.next_to_prefetch + 1] + b.to_next_block;
        b.next_to_prefetch += 2;
        for (; k + 2 * lanes <= end; k += 2 * lanes) {
            __builtin_prefetch(first + k);
            step([&](const auto *from) GRAFT_LAMBDA { return load(from + k); });
            __builtin_prefetch(second + k);
            step([&](const auto *from) GRAFT_LAMBDA { return load(from + k + lanes); });
        }
    }
    for (; k + lanes <= end; k += lanes)
        step([&](const auto *from) GRAFT_LAMBDA { return load(from + k); });
    if (end < job.depth) {
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, dot_nr)
                partial_sums[i][j] = sums[i][j];
        return;
    }
    if (k < end) step([&](const auto *from) GRAFT_LAMBDA { return load_first(from + k, end - k); });

    // After the transposition, adding the four vectors leaves column j in lane j of each block.
    const hn::Full128<float> four;
    GRAFT_UNROLLED(i, Rows) {
        float *c = job.c + (row + i) * job.c_stride + b.first_col;
        transpose_blocks(sums[i]);
        const auto totals = add_blocks(f32s, (sums[i][0] + sums[i][1]) + (sums[i][2] + sums[i][3]));
        hn::StoreU(job.accumulate ? totals + hn::LoadU(four, c) : totals, four, c);
    }
}

/// Runs the tiles of one band over one block of k.
template <class T, int64_t Cols>
HWY_INLINE void dot_band_tiles(const product_t &job, dot_columns_t<T> &b, range_t band,
                               range_t k_block) {
    int64_t row = band.begin;
    // Four rows go as two and two, since a single one would wait on its own sums.
    for (; band.end() - row >= dot_mr && band.end() - row != dot_mr + 1; row += dot_mr)
        dot_tile<T, dot_mr, Cols>(job, b, row, k_block);
    for (; band.end() - row >= 2; row += 2)
        dot_tile<T, 2, Cols>(job, b, row, k_block);
    if (row < band.end()) dot_tile<T, 1, Cols>(job, b, row, k_block);
}

/// The loops around the microkernel: bands of MC rows, then NR columns, then blocks of KC.
template <class T, int64_t Cols>
void dot_columns(const product_t &job) {
    // K is not cut if a single tile reads B, or if B is a single column.
    const int64_t kc = job.rows <= dot_mr || Cols == 1 ? job.depth : dot_kc;
    dot_columns_t<T> b;
    const int64_t tiles = ceil_div(job.rows, dot_mr) * ceil_div(job.cols, dot_nr);
    b.prefetcher = {job.ahead, tiles * ceil_div(job.depth, kc)};
    for (int64_t row = 0; row < job.rows; row += dot_mc) {
        const range_t band = {row, std::min(dot_mc, job.rows - row)};
        for (b.first_col = 0; b.first_col < job.cols; b.first_col += dot_nr) {
            // Past the edge of B the last column is repeated, so that nothing outside it is read.
            GRAFT_UNROLLED(j, dot_nr)
                b.columns[j] = static_cast<const T *>(job.b) +
                               std::min(b.first_col + j, job.cols - 1) * job.b_stride;
            for (int64_t k = 0; k < job.depth; k += kc) {
                // After the last block of these columns comes the first of the next NR.
                b.to_next_block = k + kc < job.depth ? kc : dot_nr * job.b_stride - k;
                const bool skips_prefetch = job.rows <= dot_mr || job.ahead.runs > 0;
                b.next_to_prefetch = skips_prefetch ? dot_nr : 0;
                dot_band_tiles<T, Cols>(job, b, band, {k, std::min(kc, job.depth - k)});
            }
        }
    }
}

template <class T>
void multiply_dots(const product_t &job) {
    if (job.cols == 1)
        dot_columns<T, 1>(job);
    else
        dot_columns<T, dot_nr>(job);
}

template <class T>
constexpr microkernels_t microkernels = {lanes, panel_cols, &multiply_panels<T>, &multiply_dots<T>};

microkernels_t select_microkernels(dnnl_data_type_t type) {
    switch (type) {
    case dnnl_bf16: return microkernels<hwy::bfloat16_t>;
    case dnnl_f16: return microkernels<hwy::float16_t>;
    default: return microkernels<float>;
    }
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_microkernels);

microkernels_t microkernels_for(dnnl_data_type_t type) {
    return HWY_DYNAMIC_DISPATCH(select_microkernels)(type);
}

} // namespace graft::simd
#endif
