#include "kernels/simd/microkernels.hpp"

#include <algorithm>

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/microkernels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// In place of an element type: two s16 in the bits of an f32.
struct pair_t {};
template <class T>
constexpr bool is_pair = std::is_same_v<T, pair_t>;
template <class T>
using stored_t = std::conditional_t<is_pair<T>, float, T>;

HWY_INLINE void accumulate_pairs(vector_t &sum, vector_t a, vector_t b) {
#if HWY_TARGET == HWY_AVX2
    vector_t products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(sum.raw), "=&x"(products.raw)
                 : "x"(a.raw), "x"(b.raw));
#else
    const hn::Repartition<int16_t, decltype(s32s)> s16s;
    const auto left = hn::BitCast(s16s, a), right = hn::BitCast(s16s, b);
    auto sums = hn::BitCast(s32s, sum), unused = hn::Zero(s32s);
    sums = has_vnni ? hn::ReorderWidenMulAccumulate(s32s, left, right, sums, unused)
                    : sums + hn::WidenMulPairwiseAdd(s32s, left, right);
    sum = hn::BitCast(f32s, sums);
#endif
}

/// Calls `visit(i, j, address)` for each vector of a tile of C.
template <int64_t Rows, int64_t Vectors, class Visit>
HWY_INLINE void walk_tile(float *c, int64_t c_stride, const Visit &visit) {
    GRAFT_UNROLLED(i, Rows) {
        conceal(c);
        GRAFT_UNROLLED(j, Vectors)
            visit(i, j, c + j * lanes);
        c += c_stride;
    }
}

/// The rows of a strip of A in three registers, as an address can add a stride once or twice.
class strip_t {
public:
    HWY_INLINE strip_t(const float *a, int64_t stride)
        : thirds_{a, a + 3 * stride}, stride_bytes_(stride * int64_t{sizeof(float)}) {}

    HWY_INLINE const float *first_row() const { return thirds_[0]; }
    HWY_INLINE vector_t splat_at(int64_t row, int64_t k) {
        conceal(stride_bytes_);
        const auto *base = reinterpret_cast<const std::byte *>(thirds_[row / 3]);
        return splat(reinterpret_cast<const float *>(base + row % 3 * stride_bytes_)[k]);
    }
    HWY_INLINE void advance(int64_t count) {
        GRAFT_UNROLLED(i, 2)
            conceal(thirds_[i] += count);
    }

private:
    const float *thirds_[2];
    int64_t stride_bytes_;
};

/// A tile of C stays in registers while it gathers the outer products of A's columns and B's rows.
template <class T, int64_t Rows, int64_t Vectors>
HWY_INLINE void outer_tile(const product_t &job, strip_t a, const stored_t<T> *b, float *c,
                           prefetcher_t &prefetcher) {
    const int64_t b_stride = job.b_stride, panel_stride = job.panel_stride;
    const auto weights_at = [&](int64_t j) GRAFT_LAMBDA {
        return load(b + j / 2 * panel_stride + j % 2 * lanes);
    };
    vector_t sums[Rows][Vectors];
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = hn::Zero(f32s);
    if (job.accumulate && !is_pair<T>)
        walk_tile<Rows, Vectors>(c, job.c_stride,
                                 [&](int64_t i, int64_t j, const float *from)
                                     GRAFT_LAMBDA { sums[i][j] = load(from); });

    const auto step = [&](int64_t k) GRAFT_LAMBDA {
        vector_t weights[Vectors];
        GRAFT_UNROLLED(j, Vectors)
            weights[j] = weights_at(j);
        GRAFT_UNROLLED(i, Rows) {
            const vector_t source = a.splat_at(i, k);
            GRAFT_UNROLLED(j, Vectors)
                is_pair<T> ? accumulate_pairs(sums[i][j], source, weights[j])
                           : accumulate(sums[i][j], source, weights[j]);
        }
    };
    int64_t left = job.depth;
    const auto run_in_fours = [&](const auto &next_row_of_b) GRAFT_LAMBDA {
        while (left >= 4) {
            const int64_t turns = std::min(left & -4, prefetcher.interval());
            prefetcher.advance(turns);
            const float *end = a.first_row() + turns;
#pragma GCC unroll 1
            do {
                GRAFT_UNROLLED(k, 4) {
                    step(k);
                    next_row_of_b();
                }
                a.advance(4);
            } while (a.first_row() != end);
            left -= turns;
        }
    };
    // A core that is shared is bound by the count of instructions, and a fixed stride takes none.
    if (Rows > 4 && b_stride == panel_cols)
        run_in_fours([&]() GRAFT_LAMBDA { b += panel_cols; });
    else
        run_in_fours([&]() GRAFT_LAMBDA { conceal(b += b_stride); });
#pragma GCC unroll 1
    for (; left > 0; --left, a.advance(1), b += b_stride)
        step(0);

    walk_tile<Rows, Vectors>(c, job.c_stride, [&](int64_t i, int64_t j, float *to) GRAFT_LAMBDA {
        if constexpr (is_pair<T>) {
            const vector_t scaled =
                hn::ConvertTo(f32s, hn::BitCast(s32s, sums[i][j])) * weights_at(j);
            sums[i][j] =
                hn::MulAdd(scaled, a.splat_at(i, 0), job.accumulate ? load(to) : hn::Zero(f32s));
        }
        store(sums[i][j], to);
    });
}

/// Some rows of A, which stay in L1, against all panels.
template <class T, int64_t Rows>
HWY_NOINLINE void outer_strip(const product_t &job, int64_t row, prefetcher_t &prefetcher) {
    constexpr int64_t wide = panels_per_tile(Rows);
    const strip_t a(job.a + row * job.a_stride, job.a_stride);
    const auto *b = static_cast<const stored_t<T> *>(job.b);
    float *c = job.c + row * job.c_stride;
    int64_t vectors = ceil_div(job.cols, lanes);
    for (; vectors >= 2 * wide; vectors -= 2 * wide) {
        outer_tile<T, Rows, 2 * wide>(job, a, b, c, prefetcher);
        b += wide * job.panel_stride;
        c += wide * panel_cols;
    }
    if constexpr (wide > 1)
        for (; vectors >= 2; vectors -= 2, b += job.panel_stride, c += panel_cols)
            outer_tile<T, Rows, 2>(job, a, b, c, prefetcher);
    if (vectors == 1) outer_tile<T, Rows, 1>(job, a, b, c, prefetcher);
}

template <class T>
void multiply_panels(const product_t &job) {
    static constexpr decltype(&outer_strip<T, 1>) by_height[max_tile_rows] = {
        &outer_strip<T, 1>, &outer_strip<T, 2>, &outer_strip<T, 3>,
        &outer_strip<T, 4>, &outer_strip<T, 5>, &outer_strip<T, 6>};
    for_each_strip(job, [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
                            GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
}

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
constexpr microkernels_t microkernels = {lanes, panel_cols, &multiply_panels<T>, &multiply_dots<T>,
                                         &multiply_panels<pair_t>};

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
