// The vector functions of the elementwise ops.
#include "kernels/simd/block_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/elementwise_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE vector_t elu(vector_t x, float alpha) {
    return hn::IfNegativeThenElse(x, splat(alpha) * expm1_of_negative(negative_abs(x)), x);
}

HWY_INLINE vector_t hard_swish(vector_t x) {
    // Bounded first, so that -inf gives zero and not NaN.
    const vector_t bounded = at_least(x, splat(-3.0F));
    return bounded * (at_most(bounded + splat(3.0F), splat(6.0F)) * splat(1.0F / 6));
}

/// ln(1 + e^(beta x)) / beta
HWY_INLINE vector_t scaled_softplus(vector_t x, float beta) {
    // Where the curve has become its asymptote, beta x may overflow while x does not.
    const vector_t scaled = x * splat(beta);
    return hn::IfThenElse(hn::Gt(scaled, splat(20.0F)), x, softplus(scaled) / splat(beta));
}

HWY_INLINE vector_t hard_sigmoid(vector_t x, float slope, float offset) {
    return clamp(polynomial(x, offset, slope), 0.0F, 1.0F);
}

/// The C library's function, on each lane.
template <class Function>
HWY_NOINLINE vector_t by_lane(vector_t x, const Function &function) {
    float values[lanes];
    store(x, values);
    for (float &value : values)
        value = function(value);
    return load(values);
}

/// In f32, exp(b log x) would lose as many bits as the exponent has.
HWY_INLINE vector_t pow_by_lane(vector_t x, float exponent) {
    return by_lane(x, [=](float base) { return std::pow(base, exponent); });
}

/// Whether Highway's sine and cosine take all of them. No NaN is one.
HWY_INLINE bool are_moderate_angles(vector_t x) {
    return hn::AllTrue(f32s, hn::Le(hn::Abs(x), splat(39000.0F)));
}

HWY_INLINE vector_t sin(vector_t x) {
    if (are_moderate_angles(x)) return hn::Sin(f32s, x);
    return by_lane(x, [](float angle) { return std::sin(angle); });
}

HWY_INLINE vector_t cos(vector_t x) {
    if (are_moderate_angles(x)) return hn::Cos(f32s, x);
    return by_lane(x, [](float angle) { return std::cos(angle); });
}

/// One where the mask is set, and zero elsewhere.
template <class Mask>
HWY_INLINE vector_t truth(Mask mask) {
    return hn::IfThenElseZero(hn::RebindMask(f32s, mask), splat(1.0F));
}

HWY_INLINE auto is_true(vector_t x) {
    return hn::Ne(x, hn::Zero(f32s));
}

struct parameters_t {
    float a;
    float b;
};

/// Rows that follow each other without a gap become one long row, with one ragged end.
template <size_t Inputs>
HWY_INLINE void join_rows(const operands_t &operands, const block_t *blocks,
                          block_t (&inputs)[Inputs], int64_t &rows, int64_t &cols) {
    const auto is_scalar = [](const block_t &block) { return block.narrow && block.stride == 0; };
    const auto is_gapless = [&](const block_t &block) {
        return block.stride == cols && (!block.narrow || cols == 1);
    };
    if (!is_gapless(blocks[operands.result])) return;
    for (const int ahead : operands.ahead)
        if (ahead >= 0 && !is_gapless(blocks[ahead])) return;
    for (const block_t &input : inputs)
        if (!is_gapless(input) && !is_scalar(input)) return;

    for (block_t &input : inputs)
        input.narrow = is_scalar(input);
    cols *= rows;
    rows = 1;
}

template <class Function, size_t... Input>
void map_block(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    const block_t result = blocks[operands.result];
    block_t inputs[] = {blocks[operands.inputs[Input]]...};
    join_rows(operands, blocks, inputs, rows, cols);

    const parameters_t parameters{operands.a, operands.b};
    const auto function = [parameters](auto... x)
                              GRAFT_LAMBDA { return Function()(parameters, x...); };
    HWY_ALIGN float copies[sizeof...(Input)][batch * lanes];
    for (int64_t row = 0; row < rows; ++row)
        map_row(result.row(row), cols, {operands, blocks, row}, function,
                reader_t(inputs[Input].row(row), inputs[Input].narrow, copies[Input])...);
}

/// x / y, times z if there is a third input. A y that is the same along a row goes through its
/// reciprocal, and so within two ulp.
template <size_t... Gain>
void divide_by_row(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    const block_t result = blocks[operands.result];
    block_t inputs[] = {blocks[operands.inputs[0]], blocks[operands.inputs[1]],
                        blocks[operands.inputs[Gain]]...};
    join_rows(operands, blocks, inputs, rows, cols);

    HWY_ALIGN float copies[std::size(inputs)][batch * lanes];
    for (int64_t row = 0; row < rows; ++row) {
        const follower_t follower(operands, blocks, row);
        const auto read = [&](size_t input) GRAFT_LAMBDA {
            return reader_t(inputs[input].row(row), inputs[input].narrow, copies[input]);
        };
        const float factor = 1 / *inputs[1].row(row);
        if (inputs[1].narrow && std::isnormal(factor)) {
            const auto scale = [=](vector_t x, auto... z)
                                   GRAFT_LAMBDA { return ((x * splat(factor)) * ... * z); };
            map_row(result.row(row), cols, follower, scale, read(0), read(Gain)...);
        } else {
            const auto divide = [](vector_t x, vector_t y, auto... z)
                                    GRAFT_LAMBDA { return ((x / y) * ... * z); };
            map_row(result.row(row), cols, follower, divide, read(0), read(1), read(Gain)...);
        }
    }
}

template <size_t... Input, class Function>
constexpr block_op_t mapping(Function /*function*/) {
    return &map_block<Function, Input...>;
}

// An expression in the vectors x, y and z, and in the parameters p.a and p.b.
#define GRAFT_UNARY(expression)                                                                    \
    mapping<0>([]([[maybe_unused]] parameters_t p, vector_t x) GRAFT_LAMBDA { return expression; })
#define GRAFT_BINARY(expression)                                                                   \
    mapping<0, 1>([]([[maybe_unused]] parameters_t p, vector_t x, vector_t y)                      \
                      GRAFT_LAMBDA { return expression; })
#define GRAFT_TERNARY(expression)                                                                  \
    mapping<0, 1, 2>([](parameters_t, vector_t x, vector_t y, vector_t z)                          \
                         GRAFT_LAMBDA { return expression; })

/// Cycles for each element: of a few instructions, of a polynomial, of two, and of a library call.
constexpr double cheap = 0.2;
constexpr double costly = 1.5;
constexpr double very_costly = 3;
constexpr double lane_by_lane = 20;

/// The rows of graph/op_table.hpp name these. Any number but zero is true. The forms that end in
/// "_s32" take the bits of their lanes for integers.
std::span<const operation_t> list_elementwise_operations() {
    static constexpr operation_t operations[] = {
        {"copy", cheap, GRAFT_UNARY(x)},
        {"add", cheap, GRAFT_BINARY(x + y)},
        {"add_relu", cheap, GRAFT_BINARY(at_least(x + y, hn::Zero(f32s)))},
        {"subtract", cheap, GRAFT_BINARY(x - y)},
        {"multiply", cheap, GRAFT_BINARY((x * y))},
        {"multiply_add", cheap, GRAFT_TERNARY(hn::MulAdd(x, y, z))},
        {"divide", cheap, GRAFT_BINARY(x / y)},
        {"divide_by_row", cheap, &divide_by_row<>},
        {"divide_by_row_and_multiply", cheap, &divide_by_row<2>},
        {"maximum", cheap, GRAFT_BINARY(maximum(x, y))},
        {"minimum", cheap, GRAFT_BINARY(minimum(x, y))},
        {"add_s32", cheap, GRAFT_BINARY(hn::BitCast(f32s, as_integers(x) + as_integers(y)))},
        {"subtract_s32", cheap, GRAFT_BINARY(hn::BitCast(f32s, as_integers(x) - as_integers(y)))},

        {"abs", cheap, GRAFT_UNARY(hn::Abs(x))},
        {"clamp", cheap, GRAFT_UNARY(clamp(x, p.a, p.b))},
        {"cos", costly, GRAFT_UNARY(cos(x))},
        {"elu", costly, GRAFT_UNARY(elu(x, p.a))},
        {"erf", costly, GRAFT_UNARY(erf(x))},
        {"exp", costly, GRAFT_UNARY(exp(x))},
        {"gelu_erf", costly, GRAFT_UNARY(gelu_erf(x))},
        {"gelu_tanh", costly, GRAFT_UNARY(gelu_tanh(x))},
        {"hard_sigmoid", cheap, GRAFT_UNARY(hard_sigmoid(x, p.a, p.b))},
        {"hard_swish", cheap, GRAFT_UNARY(hard_swish(x))},
        {"inverse_root", cheap, GRAFT_UNARY(splat(1.0F) / hn::Sqrt(x + splat(p.a)))},
        {"leaky_relu", cheap, GRAFT_UNARY(hn::IfNegativeThenElse(x, (x * splat(p.a)), x))},
        {"log", very_costly, GRAFT_UNARY(log(x))},
        {"mish", very_costly, GRAFT_UNARY(mish(x))},
        {"pow", lane_by_lane, GRAFT_UNARY(pow_by_lane(x, p.a))},
        {"prelu", cheap, GRAFT_BINARY(hn::IfThenElse(hn::Lt(x, hn::Zero(f32s)), (x * y), x))},
        {"reciprocal", cheap, GRAFT_UNARY(splat(1.0F) / x)},
        {"relu", cheap, GRAFT_UNARY(at_least(x, hn::Zero(f32s)))},
        {"round", cheap, GRAFT_UNARY(hn::Round(x))},
        {"sigmoid", costly, GRAFT_UNARY(sigmoid(x))},
        {"sin", costly, GRAFT_UNARY(sin(x))},
        {"softplus", very_costly, GRAFT_UNARY(scaled_softplus(x, p.a))},
        {"sqrt", cheap, GRAFT_UNARY(hn::Sqrt(x))},
        {"swish", costly, GRAFT_UNARY((x * sigmoid(x)))},
        {"tanh", costly, GRAFT_UNARY(tanh(x))},

        {"from_s32", cheap, GRAFT_UNARY(hn::ConvertTo(f32s, as_integers(x)))},
        {"dequantize", cheap, GRAFT_TERNARY((x - y) * z)},
        {"nearest_code", cheap, GRAFT_UNARY(hn::Round(clamp(x, p.a, p.b)))},
        {"nearest_code_of_sum", cheap, GRAFT_BINARY(hn::Round(clamp(x + y, p.a, p.b)))},
        {"round_to_bf16", cheap, GRAFT_UNARY(widen(f32s, narrow<hwy::bfloat16_t>(x)))},
        {"round_to_f16", cheap, GRAFT_UNARY(widen(f32s, narrow<hwy::float16_t>(x)))},

        {"equal", cheap, GRAFT_BINARY(truth(hn::Eq(x, y)))},
        {"not_equal", cheap, GRAFT_BINARY(truth(hn::Not(hn::Eq(x, y))))},
        {"less", cheap, GRAFT_BINARY(truth(hn::Lt(x, y)))},
        {"less_equal", cheap, GRAFT_BINARY(truth(hn::Le(x, y)))},
        {"greater", cheap, GRAFT_BINARY(truth(hn::Gt(x, y)))},
        {"greater_equal", cheap, GRAFT_BINARY(truth(hn::Ge(x, y)))},
        {"equal_s32", cheap, GRAFT_BINARY(truth(hn::Eq(as_integers(x), as_integers(y))))},
        {"not_equal_s32", cheap, GRAFT_BINARY(truth(hn::Ne(as_integers(x), as_integers(y))))},
        {"less_s32", cheap, GRAFT_BINARY(truth(hn::Lt(as_integers(x), as_integers(y))))},
        {"less_equal_s32", cheap, GRAFT_BINARY(truth(hn::Le(as_integers(x), as_integers(y))))},
        {"greater_s32", cheap, GRAFT_BINARY(truth(hn::Gt(as_integers(x), as_integers(y))))},
        {"greater_equal_s32", cheap, GRAFT_BINARY(truth(hn::Ge(as_integers(x), as_integers(y))))},
        {"and", cheap, GRAFT_BINARY(truth(hn::And(is_true(x), is_true(y))))},
        {"or", cheap, GRAFT_BINARY(truth(hn::Or(is_true(x), is_true(y))))},
        {"not", cheap, GRAFT_UNARY(truth(hn::Not(is_true(x))))},
        {"select", cheap, GRAFT_TERNARY(hn::IfThenElse(hn::Eq(x, hn::Zero(f32s)), z, y))},
    };
    return operations;
}

#undef GRAFT_UNARY
#undef GRAFT_BINARY
#undef GRAFT_TERNARY

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(list_elementwise_operations);

std::span<const operation_t> elementwise_operations() {
    return HWY_DYNAMIC_DISPATCH(list_elementwise_operations)();
}

} // namespace graft::simd
#endif
