// Reductions, softmaxes and norms. They compute in f32, a stretch of the row at a time with the
// stretches added in f64. A row whose sums leave the range of f32 is redone in f64 alone.
#include "kernels/simd/block_ops.hpp"

#include <algorithm>
#include <numeric>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/row_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/columns-inl.hpp"
#include "kernels/simd/norms-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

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

template <bool IsLog>
void softmax_columns(float *block, int64_t stride, int64_t rows, int64_t cols) {
    for (int64_t col = 0; col < cols; col += lanes) {
        const auto for_each_row = [&](const auto &visit) GRAFT_LAMBDA {
#pragma GCC unroll 2
            for (int64_t row = 0; row < rows; ++row)
                visit(block + row * stride + col);
        };
        vector_t peak = splat(-infinity);
        for_each_row([&](const float *at) GRAFT_LAMBDA { peak = hn::Max(peak, load(at)); });
        long_sum_t sum;
        for_each_row([&](float *at) GRAFT_LAMBDA {
            const vector_t shifted = load(at) - peak;
            const vector_t term = softmax_term(shifted);
            sum.add(term);
            store(IsLog ? shifted : term, at);
        });
        const vector_t total = IsLog ? log(sum.total()) : splat(1) / sum.total();
        for_each_row([&](float *at)
                         GRAFT_LAMBDA { store(IsLog ? load(at) - total : load(at) * total, at); });
    }
}

column_softmax_t select_column_softmax(bool is_log) {
    return is_log ? &softmax_columns<true> : &softmax_columns<false>;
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
HWY_EXPORT(select_column_softmax);

column_softmax_t column_softmax(bool is_log) {
    return HWY_DYNAMIC_DISPATCH(select_column_softmax)(is_log);
}

std::span<const operation_t> row_operations() {
    return HWY_DYNAMIC_DISPATCH(list_row_operations)();
}

} // namespace graft::simd
#endif
