// The microkernel for a B whose columns are contiguous.
#if defined(GRAFT_SIMD_INNER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_INNER_PRODUCTS_INL
#undef GRAFT_SIMD_INNER_PRODUCTS_INL
#else
#define GRAFT_SIMD_INNER_PRODUCTS_INL
#endif

#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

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

/// The sum of each vector's lanes. The vectors are lost.
HWY_INLINE hn::Vec128<float> totals_of_four(vector_t (&vectors)[4]) {
    // After the transposition, adding them up leaves vector j in lane j of each block.
    transpose_blocks(vectors);
    return add_blocks(f32s, (vectors[0] + vectors[1]) + (vectors[2] + vectors[3]));
}

/// MR and NR. Twelve sums, three vectors of A and one of B fill sixteen registers. With loads in
/// pairs, sixteen sums, eight vectors of A and two of B take 26.
inline constexpr int64_t dot_mr = loads_in_pairs ? 4 : 3;
inline constexpr int64_t dot_nr = 4;
/// MC and KC. A band of so many rows shares one reading of B, so many values of k at a time, which
/// stay in L1.
inline constexpr int64_t dot_mc = 6 * dot_mr;
inline constexpr int64_t dot_kc = 512;

/// Four columns of B, against which all rows of a band are run.
template <class Step>
struct dot_columns_t {
    /// A and B are plain arrays of these, whatever the step does with its words.
    using source_t = std::conditional_t<Step::kr == 1, float, hwy::bfloat16_t>;
    using weights_t = std::conditional_t<Step::kr == 1, typename Step::element_t, source_t>;

    const weights_t *columns[dot_nr];
    int64_t first_col;
    /// Elements from the running block of k to the next. The tiles take turns to prefetch two
    /// columns of it.
    int64_t to_next_block;
    int64_t next_to_prefetch; ///< A column, or NR if none is left.
    prefetcher_t prefetcher;  ///< Takes their place if the caller knows what comes next.
    vector_t partial_sums[dot_mc][dot_nr]; ///< Carried from one block of k to the next.
};

/// A vector of A or of B. With a `count`, only so many values are read, and the rest is zero.
template <class Step, class T, class... Count>
HWY_INLINE vector_t load_operand(const T *from, Count... count) {
    const hn::Repartition<T, decltype(f32s)> whole_vector;
    if constexpr (Step::kr == 1 && sizeof...(count) == 0)
        return load(from);
    else if constexpr (Step::kr == 1)
        return load_first(from, count...);
    else if constexpr (sizeof...(count) == 0)
        return as_lanes(hn::LoadU(whole_vector, from));
    else
        return as_lanes(hn::LoadN(whole_vector, from, count...));
}

/// Takes whole cache lines of A from `k` on, two vectors to each load, and returns where they end.
template <class Step, int64_t Cols, int64_t Rows, class Source, class Weights>
HWY_INLINE int64_t add_lines(vector_t (&sums)[Rows][dot_nr], const Source *a, int64_t a_stride,
                             const Weights *const (&columns)[dot_nr], int64_t k, int64_t end) {
    constexpr int64_t vector_depth = lanes * Step::kr;
    constexpr int64_t line_depth = cache_line / sizeof(Source);
    const Source *rows[Rows];
    const Weights *b[Cols];
    GRAFT_UNROLLED(i, Rows)
        rows[i] = a + i * a_stride + k;
    GRAFT_UNROLLED(j, Cols)
        b[j] = columns[j] + k;
    const int64_t depth = (end - k) / line_depth * line_depth;
    for (const Source *stop = rows[0] + depth; rows[0] != stop;) {
        GRAFT_UNROLLED(pair, line_depth / vector_depth / 2) {
            const int64_t at = 2 * pair * vector_depth;
            GRAFT_UNROLLED(j, Cols) {
                GRAFT_UNROLLED(half, 2) {
                    const vector_t weights = load_operand<Step>(b[j] + at + half * vector_depth);
                    GRAFT_UNROLLED(i, Rows)
                        Step::instruction_t::step(
                            sums[i][j], load_operand<Step>(rows[i] + at + half * vector_depth),
                            weights);
                }
            }
        }
        GRAFT_UNROLLED(i, Rows)
            conceal(rows[i] += line_depth);
        GRAFT_UNROLLED(j, Cols)
            conceal(b[j] += line_depth);
    }
    return k + depth;
}

/// The dot products of some rows of A with the columns, with a partial sum in each lane.
template <class Step, int64_t Rows, int64_t Cols>
HWY_INLINE void dot_tile(const product_t &job, dot_columns_t<Step> &b, int64_t row,
                         range_t k_block) {
    using source_t = dot_columns_t<Step>::source_t;
    using weights_t = dot_columns_t<Step>::weights_t;
    constexpr int64_t vector_depth = lanes * Step::kr;
    const int64_t a_stride = job.a_stride / int64_t{sizeof(source_t)};
    const int64_t end = k_block.end();
    const source_t *a = reinterpret_cast<const source_t *>(job.a) + row * a_stride;
    auto *partial_sums = b.partial_sums + row % dot_mc;
    const weights_t *columns[dot_nr];
    vector_t sums[Rows][dot_nr];
    GRAFT_UNROLLED(j, dot_nr) {
        columns[j] = b.columns[j];
        GRAFT_UNROLLED(i, Rows)
            sums[i][j] = k_block.begin == 0 ? hn::Zero(f32s) : partial_sums[i][j];
    }

    const auto step = [&](int64_t k, auto... count) GRAFT_LAMBDA {
        vector_t sources[Rows];
        GRAFT_UNROLLED(i, Rows)
            sources[i] = load_operand<Step>(a + i * a_stride + k, count...);
        GRAFT_UNROLLED(j, Cols) {
            const vector_t weights = load_operand<Step>(columns[j] + k, count...);
            GRAFT_UNROLLED(i, Rows)
                Step::instruction_t::step(sums[i][j], sources[i], weights);
        }
    };
    b.prefetcher.advance();
    int64_t k = k_block.begin;
    if constexpr (loads_in_pairs) {
        k = add_lines<Step, Cols>(sums, a, a_stride, columns, k, end);
    } else if (Rows > 1 && b.next_to_prefetch < dot_nr) {
        const weights_t *first = b.columns[b.next_to_prefetch] + b.to_next_block;
        const weights_t *second = b.columns[b.next_to_prefetch + 1] + b.to_next_block;
        b.next_to_prefetch += 2;
        for (; k + 2 * vector_depth <= end; k += 2 * vector_depth) {
            __builtin_prefetch(first + k);
            step(k);
            __builtin_prefetch(second + k);
            step(k + vector_depth);
        }
    }
    for (; k + vector_depth <= end; k += vector_depth)
        step(k);
    if (end < job.depth) {
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, dot_nr)
                partial_sums[i][j] = sums[i][j];
        return;
    }
    if (k < end) step(k, end - k);

    const hn::Full128<float> four;
    GRAFT_UNROLLED(i, Rows) {
        float *c = job.c + (row + i) * job.c_stride + b.first_col;
        const auto totals = totals_of_four(sums[i]);
        hn::StoreU(job.accumulate ? totals + hn::LoadU(four, c) : totals, four, c);
    }
}

/// Runs the tiles of one band over one block of k.
template <class Step, int64_t Cols>
HWY_INLINE void dot_band_tiles(const product_t &job, dot_columns_t<Step> &b, range_t band,
                               range_t k_block) {
    int64_t row = band.begin;
    // The last tile has two rows or more if it can, since a single one would wait on its own sums.
    for (; band.end() - row >= dot_mr && band.end() - row != dot_mr + 1; row += dot_mr)
        dot_tile<Step, dot_mr, Cols>(job, b, row, k_block);
    for (; band.end() - row >= 2; row += 2)
        dot_tile<Step, 2, Cols>(job, b, row, k_block);
    if (row < band.end()) dot_tile<Step, 1, Cols>(job, b, row, k_block);
}

/// The loops around the microkernel: bands of MC rows, then NR columns, then blocks of KC.
template <class Step, int64_t Cols>
void dot_columns(const product_t &job) {
    // K is not cut if a single tile reads B, or if B is a single column.
    const int64_t kc = job.rows <= dot_mr || Cols == 1 ? job.depth : dot_kc;
    dot_columns_t<Step> b;
    const int64_t tiles = ceil_div(job.rows, dot_mr) * ceil_div(job.cols, dot_nr);
    b.prefetcher = {job.ahead, tiles * ceil_div(job.depth, kc)};
    for (int64_t row = 0; row < job.rows; row += dot_mc) {
        const range_t band = {row, std::min(dot_mc, job.rows - row)};
        for (b.first_col = 0; b.first_col < job.cols; b.first_col += dot_nr) {
            // Past the edge of B the last column is repeated, so that nothing outside it is read.
            GRAFT_UNROLLED(j, dot_nr)
                b.columns[j] = static_cast<const dot_columns_t<Step>::weights_t *>(job.b) +
                               std::min(b.first_col + j, job.cols - 1) * job.b_stride;
            for (int64_t k = 0; k < job.depth; k += kc) {
                // After the last block of these columns comes the first of the next NR.
                b.to_next_block = k + kc < job.depth ? kc : dot_nr * job.b_stride - k;
                const bool skips_prefetch = job.rows <= dot_mr || job.ahead.runs > 0;
                b.next_to_prefetch = skips_prefetch ? dot_nr : 0;
                dot_band_tiles<Step, Cols>(job, b, band, {k, std::min(kc, job.depth - k)});
            }
        }
    }
}

template <class Step>
void multiply_columns(const product_t &job) {
    if (job.cols == 1)
        dot_columns<Step, 1>(job);
    else
        dot_columns<Step, dot_nr>(job);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
