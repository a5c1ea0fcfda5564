// The instructions of a row program. Each runs over one cache-sized block of f32 rows.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>
#include <span>
#include <string_view>

namespace graft::simd {

struct block_t {
    float *data;
    int64_t stride; ///< Zero if all rows are the same.
    bool narrow;    ///< One value stands for the whole row.

    float *row(int64_t index) const { return data + index * stride; }
};

/// How a softmax ends, given its row's largest element and the sum of e^(x - peak).
class softmax_total_t {
public:
    softmax_total_t(float peak, float sum, bool inf_as_zero)
        : peak_(peak), sum_(sum),
          if_masked_(inf_as_zero ? 0.0F : std::numeric_limits<float>::quiet_NaN()) {}

    float scale() const { return sum_ == 0 ? if_masked_ : 1 / sum_; }
    float log_sum() const { return sum_ == 0 ? if_masked_ : peak_ + std::log(sum_); }

private:
    float peak_;
    float sum_;
    float if_masked_; ///< The answer for a row that is all -inf.
};

/// Numbers of blocks, or -1. The result may be the very block of an input.
struct operands_t {
    int result = -1;
    int inputs[3] = {-1, -1, -1};
    int statistics[2] = {-1, -1};
    int ahead[2] = {-1, -1}; ///< To prefetch along the way: memory that the next block uses.
    float a = 0;             ///< The operation's parameters, if it has any.
    float b = 0;
};

using block_op_t = void (*)(const operands_t &, const block_t *blocks, int64_t rows, int64_t cols);

/// Evenly spaced matrices with contiguous rows, in f32 or bf16.
struct few_rows_t {
    /// Beyond this, a walk down the rows has more streams than the hardware follows.
    static constexpr int64_t max_rows = 64;

    const void *data;
    bool is_bf16;
    int64_t matrices;
    int64_t matrix_stride;
    int64_t rows;
    int64_t row_stride;
    int64_t cols;
    float *results; ///< For each column of each matrix, with room for a vector after the last.
};

/// A reduction in steps, for elements that arrive a block at a time.
struct reducer_t {
    double identity;
    double (*absorb)(double total, const float *block, int64_t cols);
    /// With a total for each column.
    void (*absorb_columns)(double *totals, const float *block, int64_t stride, int64_t rows,
                           int64_t cols);
    /// Each total takes in that of another part of the same elements.
    void (*combine)(double *totals, const double *others, int64_t count);
    /// Each total is that of so many `terms`.
    void (*finish)(const double *totals, float *results, int64_t count, int64_t terms);
    /// All of it at once, for each column. Null if even a few terms may leave the range of f32.
    void (*reduce_few_rows)(const few_rows_t &);
};

/// What an instruction does, on this CPU's SIMD target.
struct operation_t {
    std::string_view name;
    double cycles_per_element; ///< A rough figure, in the cycles of the model core.
    block_op_t run;
    bool reads_whole_rows = false;
    const reducer_t *reducer = nullptr; ///< Set if it yields one value for each row.
};

/// Down each column of a block, in place. Its rows have room for whole vectors.
using column_softmax_t = void (*)(float *block, int64_t stride, int64_t rows, int64_t cols);
column_softmax_t column_softmax(bool is_log);

std::span<const operation_t> elementwise_operations();
std::span<const operation_t> row_operations();

/// Null if there is none.
inline const operation_t *find_operation(std::string_view name) {
    for (const auto list : {&elementwise_operations, &row_operations})
        for (const operation_t &operation : list())
            if (operation.name == name) return &operation;
    return nullptr;
}

} // namespace graft::simd
