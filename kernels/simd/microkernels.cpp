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

template <class D>
HWY_INLINE hn::Vec128<float> add_blocks(D /*floats*/, hn::Vec<D> value) {
    if constexpr (hn::MaxLanes(D()) == 4) {
        return value;
    } else {
        const hn::Half<D> half;
        return add_blocks(half, hn::LowerHalf(half, value) + hn::UpperHalf(half, value));
    }
}

constexpr int64_t dot_rows = 3, dot_cols = 4;
/// So many rows share one reading of B, a stretch of its columns at a time, which stays in L1.
constexpr int64_t dot_band = 18, dot_stretch = 512;

/// Four columns of B, against which all rows of a band are run.
template <class T>
struct dot_columns_t {
    const T *columns[dot_cols];
    int64_t first_col;
    /// From the running stretch to the next. The tiles take turns to prefetch two columns of it.
    int64_t ahead;
    int64_t turn;
    prefetcher_t prefetcher; ///< Takes their place if the caller knows what comes next.
    vector_t partial_sums[dot_band][dot_cols];
};

/// The dot products of some rows of A with the columns, with a partial sum in each lane.
template <class T, int64_t Rows, int64_t Cols>
HWY_INLINE void dot_tile(const product_t &job, dot_columns_t<T> &b, int64_t row, range_t stretch) {
    const int64_t a_stride = job.a_stride, end = stretch.end();
    const float *a = job.a + row * a_stride;
    auto *partial_sums = b.partial_sums + row % dot_band;
    const T *columns[dot_cols];
    vector_t sums[Rows][dot_cols];
    GRAFT_UNROLLED(j, dot_cols) {
        columns[j] = b.columns[j];
        GRAFT_UNROLLED(i, Rows)
            sums[i][j] = stretch.begin == 0 ? hn::Zero(f32s) : partial_sums[i][j];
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
    int64_t k = stretch.begin;
    if (Rows > 1 && b.turn < dot_cols) {
        const T *first = b.columns[b.turn] + b.ahead, *second = b.columns[b.turn + 1] + b.ahead;
        for (b.turn += 2; k + 2 * lanes <= end; k += 2 * lanes) {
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
            GRAFT_UNROLLED(j, dot_cols)
                partial_sums[i][j] = sums[i][j];
        return;
    }
    if (k < end) step([&](const auto *from) GRAFT_LAMBDA { return load_first(from + k, end - k); });

    const hn::Full128<float> four;
    GRAFT_UNROLLED(i, Rows) {
        float *c = job.c + (row + i) * job.c_stride + b.first_col;
        transpose_blocks(sums[i]);
        const auto totals = add_blocks(f32s, (sums[i][0] + sums[i][1]) + (sums[i][2] + sums[i][3]));
        hn::StoreU(job.accumulate ? totals + hn::LoadU(four, c) : totals, four, c);
    }
}

template <class T, int64_t Cols>
HWY_INLINE void dot_stretch_of_band(const product_t &job, dot_columns_t<T> &b, range_t band,
                                    range_t stretch) {
    int64_t row = band.begin;
    // Four rows go as two and two, since a single one would wait on its own sums.
    for (; band.end() - row >= dot_rows && band.end() - row != dot_rows + 1; row += dot_rows)
        dot_tile<T, dot_rows, Cols>(job, b, row, stretch);
    for (; band.end() - row >= 2; row += 2)
        dot_tile<T, 2, Cols>(job, b, row, stretch);
    if (row < band.end()) dot_tile<T, 1, Cols>(job, b, row, stretch);
}

template <class T, int64_t Cols>
void dot_columns(const product_t &job) {
    const int64_t stretch = job.rows <= dot_rows || Cols == 1 ? job.depth : dot_stretch;
    dot_columns_t<T> b;
    b.prefetcher = {job.ahead, ceil_div(job.rows, dot_rows) * ceil_div(job.cols, dot_cols) *
                                   ceil_div(job.depth, stretch)};
    for (int64_t row = 0; row < job.rows; row += dot_band) {
        const range_t band = {row, std::min(dot_band, job.rows - row)};
        for (b.first_col = 0; b.first_col < job.cols; b.first_col += dot_cols) {
            GRAFT_UNROLLED(j, dot_cols)
                b.columns[j] = static_cast<const T *>(job.b) +
                               std::min(b.first_col + j, job.cols - 1) * job.b_stride;
            for (int64_t k = 0; k < job.depth; k += stretch) {
                b.ahead = k + stretch < job.depth ? stretch : dot_cols * job.b_stride - k;
                b.turn = job.rows <= dot_rows || job.ahead.runs > 0 ? dot_cols : 0;
                dot_stretch_of_band<T, Cols>(job, b, band, {k, std::min(stretch, job.depth - k)});
            }
        }
    }
}

template <class T>
void multiply_dots(const product_t &job) {
    job.cols == 1 ? dot_columns<T, 1>(job) : dot_columns<T, dot_cols>(job);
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
