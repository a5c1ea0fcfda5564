// Reductions, softmaxes and norms. They compute in f32, a stretch of the row at a time with the
// stretches added in f64. A row whose sums leave the range of f32 is redone in f64 alone.
#include "kernels/simd/block_ops.hpp"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/row_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/columns-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// So many elements are summed in f32 at most, which bounds the rounding error of a long row.
constexpr int64_t stretch = 4096;

/// Below this, terms of a sum of squares may have underflowed.
constexpr double least_square = 1e-30;

struct moments_t {
    double sum;
    double squares;
};

struct statistics_t {
    double mean;
    double variance;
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

HWY_NOINLINE moments_t moments_in_f64(const float *row, int64_t cols, double center = 0) {
    moments_t total{};
    for (int64_t col = 0; col < cols; ++col) {
        total.sum += row[col] - center;
        total.squares += (row[col] - center) * (row[col] - center);
    }
    return total;
}

HWY_INLINE double row_sum(const float *row, int64_t cols) {
    const double sum = moments<wanted_t::sum>(row, cols).sum;
    return std::isfinite(sum) ? sum : moments_in_f64(row, cols).sum;
}

HWY_INLINE double row_squares(const float *row, int64_t cols) {
    const double squares = moments<wanted_t::squares>(row, cols).squares;
    const bool fits_f32 = std::isfinite(squares) && squares >= least_square;
    return fits_f32 ? squares : moments_in_f64(row, cols).squares;
}

/// The maximum or the minimum, or NaN if the row has one.
template <bool Largest>
HWY_INLINE float row_extreme(const float *row, int64_t cols) {
    const vector_t best = fold_row(row, cols, Largest ? -infinity : infinity,
                                   [](vector_t a, vector_t b) GRAFT_LAMBDA {
                                       return Largest ? maximum(a, b) : minimum(a, b);
                                   });
    if (!hn::AllFalse(f32s, hn::IsNaN(best))) return not_a_number;
    return Largest ? hn::ReduceMax(f32s, best) : hn::ReduceMin(f32s, best);
}

template <reduction_t Reduction>
HWY_INLINE double combine(double first, double second) {
    switch (Reduction) {
    case reduction_t::max: return second > first || std::isnan(second) ? second : first;
    case reduction_t::min: return second < first || std::isnan(second) ? second : first;
    case reduction_t::product: return first * second;
    default: return first + second;
    }
}

/// Takes some more elements into a running total.
template <reduction_t Reduction>
HWY_INLINE double absorb(double total, const float *row, int64_t cols) {
    switch (Reduction) {
    case reduction_t::sum:
    case reduction_t::mean: return total + row_sum(row, cols);
    case reduction_t::mean_square:
    case reduction_t::l2: return total + row_squares(row, cols);
    case reduction_t::l1: return total + moments<wanted_t::magnitudes>(row, cols).sum;
    case reduction_t::max:
    case reduction_t::min:
        return combine<Reduction>(total, row_extreme<Reduction == reduction_t::max>(row, cols));
    default:
        return std::transform_reduce(row, row + cols, total, std::multiplies<double>(),
                                     [](float x) { return double{x}; });
    }
}

template <reduction_t Reduction>
void combine_each(double *totals, const double *others, int64_t count) {
    for (int64_t i = 0; i < count; ++i)
        totals[i] = combine<Reduction>(totals[i], others[i]);
}

template <reduction_t Reduction>
void finish_each(const double *totals, float *results, int64_t count, int64_t terms) {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i)
        results[i] = finish<Reduction>(totals[i], terms);
}

template <reduction_t Reduction>
void reduce_block(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
        const float *source = blocks[operands.inputs[0]].row(row);
        *blocks[operands.result].row(row) =
            finish<Reduction>(absorb<Reduction>(identity_of<Reduction>, source, cols), cols);
    }
}

// Indices into `operands_t::statistics`, for a softmax and for a norm.
constexpr int log_sum_output = 0;
constexpr int mean_output = 0;
constexpr int variance_output = 1;

/// Does nothing if that output is not wanted.
void put_statistic(const operands_t &operands, const block_t *blocks, int which, int64_t row,
                   double value) {
    if (operands.statistics[which] >= 0)
        *blocks[operands.statistics[which]].row(row) = static_cast<float>(value);
}

void softmax_block(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
        const float *source = blocks[operands.inputs[0]].row(row);
        float *result = blocks[operands.result].row(row);
        const float peak = row_peak(source, cols);
        double sum = 0;
        for (int64_t col = 0; col < cols; col += stretch)
            sum += exponentiate_row(source + col, result + col, std::min(stretch, cols - col), peak,
                                    {operands, blocks, row, col});
        const bool inf_as_zero = operands.a != 0;
        const softmax_total_t total(peak, static_cast<float>(sum), inf_as_zero);
        scale_row(result, cols, total.scale());
        if (operands.statistics[log_sum_output] >= 0)
            put_statistic(operands, blocks, log_sum_output, row, total.log_sum());
    }
}

void log_softmax_block(const operands_t &operands, const block_t *blocks, int64_t rows,
                       int64_t cols) {
    HWY_ALIGN float terms[stretch];
    for (int64_t row = 0; row < rows; ++row) {
        const float *source = blocks[operands.inputs[0]].row(row);
        const float peak = row_peak(source, cols);
        double sum = 0;
        for (int64_t col = 0; col < cols; col += stretch)
            sum += exponentiate_row(source + col, terms, std::min(stretch, cols - col), peak,
                                    {operands, blocks, row, col});
        const vector_t log_sum = splat(static_cast<float>(std::log(sum)));
        map_row(
            blocks[operands.result].row(row), cols, {},
            [&](vector_t x) GRAFT_LAMBDA { return x - splat(peak) - log_sum; }, reader_t(source));
    }
}

/// The slow path, for a row whose squares overflow or underflow in f32. Here and below, `Centered`
/// means a layer norm, which subtracts the mean, as opposed to an RMS norm.
template <bool Centered>
HWY_NOINLINE statistics_t normalize_in_f64(const float *source, float *result, int64_t cols,
                                           double epsilon, block_t gamma, block_t beta) {
    const auto count = static_cast<double>(cols);
    const double mean = Centered ? moments_in_f64(source, cols).sum / count : 0;
    const double variance = moments_in_f64(source, cols, mean).squares / count;
    const double scale = 1 / std::sqrt(variance + epsilon);
    for (int64_t col = 0; col < cols; ++col) {
        const float gain = gamma.data[gamma.narrow ? 0 : col];
        const float bias = beta.data[beta.narrow ? 0 : col];
        result[col] = static_cast<float>((source[col] - mean) * scale * gain + bias);
    }
    return {mean, variance};
}

/// What normalizes one row: (x - center - offset) * scale.
struct row_norm_t {
    float center; ///< Zero, or the mean rounded to f32.
    float offset; ///< The rest of the mean.
    float scale;  ///< 1 / sqrt(variance + epsilon)
    statistics_t statistics;
    bool needs_f64;
};

/// `raw` are the row's moments around zero, which serve unless the mean is large beside the spread.
/// Then a second pass goes around the mean, and `offset` is the part of it that f32 cannot hold.
template <bool Centered>
HWY_INLINE row_norm_t plan_norm(const float *row, int64_t cols, moments_t raw, float epsilon) {
    const auto count = static_cast<double>(cols);
    double center = 0;
    double offset = raw.sum / count;
    double mean_square = raw.squares / count;
    // Subtracting the squared mean would then cancel more than one bit of the mean square.
    const bool mean_dominates = Centered && 2 * offset * offset > mean_square;
    if (mean_dominates) {
        center = static_cast<float>(offset);
        const moments_t centered =
            moments<wanted_t::around_center>(row, cols, static_cast<float>(center));
        offset = centered.sum / count;
        mean_square = centered.squares / count;
    }
    const double variance = std::max(mean_square - offset * offset, 0.0);
    return {.center = static_cast<float>(center),
            .offset = static_cast<float>(offset),
            .scale = 1 / std::sqrt(static_cast<float>(variance + epsilon)),
            .statistics = {.mean = center + offset, .variance = variance},
            .needs_f64 = !std::isfinite(mean_square) || variance + epsilon < least_square};
}

template <bool Centered>
HWY_INLINE void normalize_row(const operands_t &operands, const block_t *blocks, int64_t row,
                              int64_t cols, const row_norm_t &norm) {
    // Gamma and beta are the inputs after the source. One that is absent is a broadcast 1 or 0.
    float neutral[] = {1.0F, 0.0F};
    const auto affine = [&](int which) -> block_t {
        const int input = operands.inputs[1 + which];
        if (input < 0) return {neutral + which, 0, true};
        return {blocks[input].row(row), 0, blocks[input].narrow};
    };
    const block_t gamma = affine(0);
    const block_t beta = affine(1);
    const float *source = blocks[operands.inputs[0]].row(row);
    float *result = blocks[operands.result].row(row);

    statistics_t found = norm.statistics;
    if (norm.needs_f64) {
        found = normalize_in_f64<Centered>(source, result, cols, operands.a, gamma, beta);
    } else {
        const vector_t center = splat(norm.center);
        const vector_t scale = splat(norm.scale);
        const vector_t shift = splat(norm.offset * norm.scale);
        const auto normalize = [&](vector_t x, vector_t gain, vector_t bias) GRAFT_LAMBDA {
            return Centered ? hn::MulAdd(hn::MulSub(x - center, scale, shift), gain, bias)
                            : x * scale * gain;
        };
        HWY_ALIGN float copies[2][batch * lanes];
        map_row(result, cols, {operands, blocks, row}, normalize, reader_t(source),
                reader_t(gamma.data, gamma.narrow, copies[0]),
                reader_t(beta.data, beta.narrow, copies[1]));
    }
    put_statistic(operands, blocks, mean_output, row, found.mean);
    put_statistic(operands, blocks, variance_output, row, found.variance);
}

/// Each stage runs over several rows, so that their long chains of latencies overlap.
template <bool Centered>
void norm_block(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    constexpr int64_t band = 16;
    const block_t source = blocks[operands.inputs[0]];
    for (int64_t first = 0; first < rows; first += band) {
        const int64_t count = std::min(band, rows - first);
        moments_t raw[band];
        row_norm_t norms[band];
        for (int64_t i = 0; i < count; ++i)
            raw[i] =
                moments<Centered ? wanted_t::both : wanted_t::squares>(source.row(first + i), cols);
        for (int64_t i = 0; i < count; ++i)
            norms[i] = plan_norm<Centered>(source.row(first + i), cols, raw[i], operands.a);
        for (int64_t i = 0; i < count; ++i)
            normalize_row<Centered>(operands, blocks, first + i, cols, norms[i]);
    }
}

template <reduction_t Reduction>
constexpr reducer_t reducer = {
    identity_of<Reduction>,     &absorb<Reduction>,
    &absorb_columns<Reduction>, &combine_each<Reduction>,
    &finish_each<Reduction>,    keeps_range<Reduction> ? &reduce_few_rows<Reduction> : nullptr};

/// Cycles for each element: of one or two passes over a row, and of passes with an exponential.
constexpr double plain_cycles = 0.6;
constexpr double exponential_cycles = 1.5;

template <reduction_t Reduction>
constexpr operation_t reduction(std::string_view name) {
    return {name, plain_cycles, &reduce_block<Reduction>, true, &reducer<Reduction>};
}

std::span<const operation_t> list_row_operations() {
    static constexpr operation_t operations[] = {
        // A row of -inf gives zeros if a is not zero. The statistic is ln(sum(e^x)).
        {"softmax", exponential_cycles, &softmax_block, true},
        {"log_softmax", exponential_cycles, &log_softmax_block, true},
        // Epsilon a, optional gamma y and beta z. The statistics are mean and variance.
        {"layer_norm", plain_cycles, &norm_block<true>, true},
        // Epsilon a, optional gamma y.
        {"rms_norm", plain_cycles, &norm_block<false>, true},
        reduction<reduction_t::sum>("reduce_sum"),
        reduction<reduction_t::mean>("reduce_mean"),
        reduction<reduction_t::mean_square>("reduce_mean_square"),
        reduction<reduction_t::l1>("reduce_l1"),
        reduction<reduction_t::l2>("reduce_l2"),
        reduction<reduction_t::max>("reduce_max"),
        reduction<reduction_t::min>("reduce_min"),
        reduction<reduction_t::product>("reduce_product"),
    };
    return operations;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(list_row_operations);

std::span<const operation_t> row_operations() {
    return HWY_DYNAMIC_DISPATCH(list_row_operations)();
}

} // namespace graft::simd
#endif
