// Reductions with a total for each column.
#if defined(GRAFT_SIMD_COLUMNS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_COLUMNS_INL
#undef GRAFT_SIMD_COLUMNS_INL
#else
#define GRAFT_SIMD_COLUMNS_INL
#endif

#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

enum class reduction_t : uint8_t { sum, mean, mean_square, l1, l2, max, min, product };

template <reduction_t Reduction>
constexpr double identity_of = Reduction == reduction_t::max       ? -HUGE_VAL
                               : Reduction == reduction_t::min     ? HUGE_VAL
                               : Reduction == reduction_t::product ? 1.0
                                                                   : 0.0;

/// Whether a few terms can be folded in f32, with an overflow as the only danger.
template <reduction_t Reduction>
constexpr bool keeps_range = Reduction != reduction_t::product && Reduction != reduction_t::l2 &&
                             Reduction != reduction_t::mean_square;

template <reduction_t Reduction>
HWY_INLINE float finish(double total, int64_t cols) {
    if (Reduction == reduction_t::mean || Reduction == reduction_t::mean_square)
        total *= 1 / static_cast<double>(cols);
    return static_cast<float>(Reduction == reduction_t::l2 ? std::sqrt(total) : total);
}

inline constexpr hn::Repartition<double, decltype(f32s)> f64s;

template <reduction_t Reduction, class V>
HWY_INLINE V combine_lanes(V first, V second) {
    if constexpr (Reduction == reduction_t::max || Reduction == reduction_t::min) {
        const V best =
            Reduction == reduction_t::max ? hn::Max(first, second) : hn::Min(first, second);
        return hn::Or(best, hn::VecFromMask(hn::DFromV<V>(), hn::IsEitherNaN(first, second)));
    } else {
        return Reduction == reduction_t::product ? first * second : first + second;
    }
}

/// What an element adds to a total.
template <reduction_t Reduction, class V>
HWY_INLINE V term_of(V x) {
    if (Reduction == reduction_t::mean_square || Reduction == reduction_t::l2) return x * x;
    return Reduction == reduction_t::l1 ? hn::Abs(x) : x;
}

/// Takes a vector into the totals of its columns.
template <reduction_t Reduction, bool IsTerm>
HWY_INLINE void absorb_vector(double *totals, vector_t x) {
    const hn::Vec<decltype(f64s)> halves[] = {hn::PromoteLowerTo(f64s, x),
                                              hn::PromoteUpperTo(f64s, x)};
    GRAFT_UNROLLED(i, 2) {
        double *own = totals + i * lanes / 2;
        const auto term = IsTerm ? halves[i] : term_of<Reduction>(halves[i]);
        hn::StoreU(combine_lanes<Reduction>(hn::LoadU(f64s, own), term), f64s, own);
    }
}

/// The totals have room for whole vectors. A few rows are folded in f32 first, where that is safe.
template <reduction_t Reduction>
void absorb_columns(double *totals, const float *block, int64_t stride, int64_t rows,
                    int64_t cols) {
    // As many streams as the hardware prefetches well.
    constexpr int64_t band = 8;
    for (; rows > 0; rows -= band, block += band * stride) {
        const int64_t count = std::min(rows, band);
        for (int64_t col = 0; col < cols; col += lanes) {
            const auto row_at = [&](int64_t row) GRAFT_LAMBDA {
                return load_up_to(block + row * stride + col, cols - col);
            };
            if constexpr (keeps_range<Reduction>) {
                vector_t folded = term_of<Reduction>(row_at(0));
                const auto fold = [&](int64_t row) GRAFT_LAMBDA {
                    folded = combine_lanes<Reduction>(folded, term_of<Reduction>(row_at(row)));
                };
                if (count == band && col + lanes <= cols)
                    GRAFT_UNROLLED(row, band - 1)
                        fold(row + 1);
                else
                    for (int64_t row = 1; row < count; ++row)
                        fold(row);
                if (HWY_LIKELY(hn::AllTrue(f32s, hn::IsFinite(folded)))) {
                    absorb_vector<Reduction, true>(totals + col, folded);
                    continue;
                }
            }
            for (int64_t row = 0; row < count; ++row)
                absorb_vector<Reduction, false>(totals + col, row_at(row));
        }
    }
}

/// One vector of columns, for which f32 will not do.
template <reduction_t Reduction, class T>
HWY_NOINLINE vector_t reduce_in_f64(const T *from, int64_t stride, int64_t rows, int64_t cols) {
    double totals[lanes];
    std::fill_n(totals, lanes, identity_of<Reduction>);
    for (int64_t row = 0; row < rows; ++row)
        absorb_vector<Reduction, false>(totals, load_up_to(from + row * stride, cols));
    float results[lanes];
    for (int64_t lane = 0; lane < lanes; ++lane)
        results[lane] = finish<Reduction>(totals[lane], rows);
    return load(results);
}

/// Down all the rows, with the totals in registers. Only a single vector may have fewer `cols`.
template <reduction_t Reduction, int64_t Vectors, class T>
HWY_INLINE void reduce_strip(const few_rows_t &job, const T *from, int64_t cols, float *to) {
    const auto term_at = [&](int64_t row, int64_t j) GRAFT_LAMBDA {
        const T *at = from + row * job.row_stride + j * lanes;
        return term_of<Reduction>(Vectors == 1 ? load_up_to(at, cols) : load(at));
    };
    vector_t totals[Vectors];
    GRAFT_UNROLLED(j, Vectors)
        totals[j] = term_at(0, j);
    for (int64_t row = 1; row < job.rows; ++row)
        GRAFT_UNROLLED(j, Vectors)
            totals[j] = combine_lanes<Reduction>(totals[j], term_at(row, j));

    constexpr bool picks = Reduction == reduction_t::max || Reduction == reduction_t::min;
    GRAFT_UNROLLED(j, Vectors) {
        if (Reduction == reduction_t::mean) totals[j] /= splat(static_cast<float>(job.rows));
        if (!picks && HWY_UNLIKELY(!hn::AllTrue(f32s, hn::IsFinite(totals[j]))))
            totals[j] = reduce_in_f64<Reduction>(from + j * lanes, job.row_stride, job.rows, cols);
        store(totals[j], to + j * lanes);
    }
}

template <reduction_t Reduction, class T>
void reduce_few_rows_of(const few_rows_t job) {
    for (int64_t matrix = 0; matrix < job.matrices; ++matrix) {
        const T *from = static_cast<const T *>(job.data) + matrix * job.matrix_stride;
        float *to = job.results + matrix * job.cols;
        int64_t col = 0;
        for (; col + batch * lanes <= job.cols; col += batch * lanes)
            reduce_strip<Reduction, batch>(job, from + col, lanes, to + col);
        for (; col < job.cols; col += lanes)
            reduce_strip<Reduction, 1>(job, from + col, job.cols - col, to + col);
    }
}

template <reduction_t Reduction>
void reduce_few_rows(const few_rows_t &job) {
    job.is_bf16 ? reduce_few_rows_of<Reduction, hwy::bfloat16_t>(job)
                : reduce_few_rows_of<Reduction, float>(job);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
