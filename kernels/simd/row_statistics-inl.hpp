// The sums over one row that reductions, softmaxes and norms start from.
#if defined(GRAFT_SIMD_ROW_STATISTICS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_ROW_STATISTICS_INL
#undef GRAFT_SIMD_ROW_STATISTICS_INL
#else
#define GRAFT_SIMD_ROW_STATISTICS_INL
#endif

#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// So many elements are summed in f32 at most, which bounds the rounding error of a long row.
inline constexpr int64_t stretch = 4096;

/// Below this, terms of a sum of squares may have underflowed.
inline constexpr double least_square = 1e-30;

struct moments_t {
    double sum;
    double squares;
};

/// Which sums `moments` computes. Those from `squares` on include the sum of squares.
enum class wanted_t : uint8_t {
    sum,
    magnitudes, ///< The sum of |x|.
    squares,
    both,
    around_center ///< Both, of x - center.
};

template <wanted_t Wanted>
HWY_INLINE moments_t moments(const float *row, int64_t cols, float center = 0) {
    moments_t total{};
    for (int64_t col = 0; col < cols; col += stretch) {
        vector_t sums[batch];
        vector_t squares[batch];
        GRAFT_UNROLLED(i, batch) {
            squares[i] = hn::Zero(f32s);
            sums[i] = hn::Zero(f32s);
        }
        scan_row(row + col, std::min(stretch, cols - col), center,
                 [&](int64_t i, vector_t x) GRAFT_LAMBDA {
                     if (Wanted == wanted_t::around_center) x -= splat(center);
                     sums[i] += Wanted == wanted_t::magnitudes ? hn::Abs(x) : x;
                     squares[i] = hn::MulAdd(x, x, squares[i]);
                 });
        if (Wanted != wanted_t::squares)
            total.sum += hn::ReduceSum(f32s, (sums[0] + sums[1]) + (sums[2] + sums[3]));
        if (Wanted >= wanted_t::squares)
            total.squares +=
                hn::ReduceSum(f32s, (squares[0] + squares[1]) + (squares[2] + squares[3]));
    }
    return total;
}

HWY_NOINLINE inline moments_t moments_in_f64(const float *row, int64_t cols, double center = 0) {
    moments_t total{};
    for (int64_t col = 0; col < cols; ++col) {
        total.sum += row[col] - center;
        total.squares += (row[col] - center) * (row[col] - center);
    }
    return total;
}

// Indices into `operands_t::statistics`, for a softmax and for a norm.
inline constexpr int log_sum_output = 0;
inline constexpr int mean_output = 0;
inline constexpr int variance_output = 1;

/// Does nothing if that output is not wanted.
HWY_INLINE void put_statistic(const operands_t &operands, const block_t *blocks, int which,
                              int64_t row, double value) {
    if (operands.statistics[which] >= 0)
        *blocks[operands.statistics[which]].row(row) = static_cast<float>(value);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
