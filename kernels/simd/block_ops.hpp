// The instructions of a row program. Each runs over one cache-sized block of f32 rows.
#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

namespace graft::simd {

struct block_t {
    float *data;
    int64_t stride; ///< Zero if all rows are the same.
    bool narrow;    ///< One value stands for the whole row.

    float *row(int64_t index) const { return data + index * stride; }
};

/// With inputs x, y, z and parameters a, b. Truth is any number but zero, and comparisons give one.
enum class opcode_t : uint8_t {
    copy,
    abs,
    clamp, ///< To [a, b].
    elu,
    exp,
    from_s32,
    gelu_erf,
    gelu_tanh,
    hard_sigmoid, ///< a x + b, clamped to [0, 1].
    hard_swish,
    inverse_root, ///< 1 / sqrt(x + a)
    leaky_relu,
    log,
    mish,
    pow, ///< x^b
    reciprocal,
    relu,
    round,
    round_to_bf16,
    round_to_f16,
    sigmoid,
    softplus, ///< ln(1 + e^(b x)) / b
    sqrt,
    swish, ///< x * sigmoid(x)
    tanh,

    add,
    subtract,
    multiply,
    divide,
    divide_by_row, ///< Likewise for a narrow y, through its reciprocal and so within two ulp.
    maximum,
    minimum,
    prelu,
    greater_equal,
    add_s32, ///< The s32 forms take the bits of their lanes for integers.
    subtract_s32,
    greater_equal_s32,
    multiply_add,
    select, ///< x ? y : z

    // These read a whole row.
    reduce_sum,
    reduce_mean,
    reduce_mean_square,
    reduce_l1,
    reduce_l2,
    reduce_max,
    reduce_min,
    reduce_product,
    softmax, ///< A row of -inf gives zeros if a is not zero. The statistic is ln(sum(e^x)).
    log_softmax,
    layer_norm, ///< Epsilon a, optional gamma y and beta z. The statistics are mean and variance.
    rms_norm,   ///< Epsilon a, optional gamma y.
};

constexpr bool reads_whole_rows(opcode_t opcode) {
    return opcode >= opcode_t::reduce_sum;
}

constexpr bool is_reduction(opcode_t opcode) {
    return opcode >= opcode_t::reduce_sum && opcode <= opcode_t::reduce_product;
}

/// How a softmax ends, given its row's largest element and the sum of e^(x - peak).
class softmax_total_t {
public:
    softmax_total_t(float peak, float sum, bool inf_as_zero)
        : peak_(peak), sum_(sum),
          if_masked_(inf_as_zero ? 0.0F : std::numeric_limits<float>::quiet_NaN()) {}

    float scale() const { return sum_ == 0 ? if_masked_ : 1 / sum_; }
    float log_sum() const { return sum_ == 0 ? if_masked_ : peak_ + std::log(sum_); }

private:
    float peak_, sum_, if_masked_;
};

/// Numbers of blocks, or -1. The result may be the very block of an input.
struct operands_t {
    int result = -1;
    int inputs[3] = {-1, -1, -1};
    int statistics[2] = {-1, -1};
    int ahead[2] = {-1, -1}; ///< To prefetch along the way: memory that the next block uses.
    float a = 0;
    float b = 0;
};

using block_op_t = void (*)(const operands_t &, const block_t *blocks, int64_t rows, int64_t cols);

block_op_t elementwise_op_for(opcode_t opcode);
block_op_t row_op_for(opcode_t opcode);

/// A reduction in steps, for a row that arrives a block at a time.
struct reducer_t {
    double identity;
    double (*absorb)(double total, const float *block, int64_t cols);
    /// `cols` is the length of the whole row.
    float (*finish)(double total, int64_t cols);
};

reducer_t reducer_for(opcode_t opcode);

inline block_op_t block_op_for(opcode_t opcode) {
    return reads_whole_rows(opcode) ? row_op_for(opcode) : elementwise_op_for(opcode);
}

} // namespace graft::simd
