#include "kernels/simd/block_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/elementwise_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE vector_t leaky(vector_t x, vector_t slope) {
    return hn::IfNegativeThenElse(x, x * slope, x);
}

HWY_INLINE vector_t hard_sigmoid(vector_t x, float slope, float offset) {
    return clamp(polynomial(x, offset, slope), 0.0F, 1.0F);
}

/// In f32, exp(b log x) would lose as many bits as the exponent has.
HWY_NOINLINE vector_t pow_by_lane(vector_t x, float exponent) {
    float values[lanes];
    store(x, values);
    for (float &value : values)
        value = std::pow(value, exponent);
    return load(values);
}

template <opcode_t Opcode>
HWY_INLINE vector_t evaluate([[maybe_unused]] float a, [[maybe_unused]] float b, vector_t x) {
    using op = opcode_t;
    switch (Opcode) {
    case op::abs: return hn::Abs(x);
    case op::clamp: return clamp(x, a, b);
    case op::elu:
        return hn::IfNegativeThenElse(x, splat(a) * expm1_of_negative(negative_abs(x)), x);
    case op::exp: return exp(x);
    case op::from_s32: return hn::ConvertTo(f32s, hn::BitCast(s32s, x));
    case op::gelu_erf: return gelu_erf(x);
    case op::gelu_tanh: return gelu_tanh(x);
    case op::hard_sigmoid: return hard_sigmoid(x, a, b);
    case op::hard_swish: {
        const vector_t bounded = at_least(x, splat(-3.0F));
        return bounded * (at_most(bounded + splat(3.0F), splat(6.0F)) * splat(1.0F / 6));
    }
    case op::leaky_relu: return leaky(x, splat(a));
    case op::inverse_root: return splat(1.0F) / hn::Sqrt(x + splat(a));
    case op::log: return log(x);
    case op::mish: return mish(x);
    case op::pow: return pow_by_lane(x, b);
    case op::reciprocal: return splat(1.0F) / x;
    case op::relu: return at_least(x, hn::Zero(f32s));
    case op::round: return hn::Round(x);
    case op::round_to_bf16: return widen(f32s, narrow<hwy::bfloat16_t>(x));
    case op::round_to_f16: return widen(f32s, narrow<hwy::float16_t>(x));
    case op::sigmoid: return sigmoid(x);
    case op::softplus: {
        // Where the curve has become its asymptote, b x may overflow while x does not.
        const vector_t scaled = x * splat(b);
        return hn::IfThenElse(hn::Gt(scaled, splat(20.0F)), x, softplus(scaled) / splat(b));
    }
    case op::sqrt: return hn::Sqrt(x);
    case op::swish: return x * sigmoid(x);
    case op::tanh: return tanh(x);
    default: return x;
    }
}

template <opcode_t Opcode>
HWY_INLINE vector_t evaluate(float /*a*/, float /*b*/, vector_t x, vector_t y) {
    using op = opcode_t;
    const auto i = hn::BitCast(s32s, x), j = hn::BitCast(s32s, y);
    switch (Opcode) {
    case op::add: return x + y;
    case op::subtract: return x - y;
    case op::multiply: return x * y;
    case op::divide:
    case op::divide_by_row: return x / y;
    case op::maximum: return maximum(x, y);
    case op::minimum: return minimum(x, y);
    case op::prelu: return hn::IfThenElse(hn::Lt(x, hn::Zero(f32s)), x * y, x);
    case op::greater_equal: return hn::IfThenElseZero(hn::Ge(x, y), splat(1.0F));
    case op::add_s32: return hn::BitCast(f32s, i + j);
    case op::subtract_s32: return hn::BitCast(f32s, i - j);
    default: return hn::IfThenZeroElse(hn::RebindMask(f32s, hn::Lt(i, j)), splat(1.0F));
    }
}

template <opcode_t Opcode>
HWY_INLINE vector_t evaluate(float /*a*/, float /*b*/, vector_t x, vector_t y, vector_t z) {
    if (Opcode == opcode_t::multiply_add) return hn::MulAdd(x, y, z);
    return hn::IfThenElse(hn::Eq(x, hn::Zero(f32s)), z, y);
}

template <opcode_t Opcode, size_t... Input>
void map_block(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    const block_t result = blocks[operands.result];
    block_t inputs[] = {blocks[operands.inputs[Input]]...};

    // Rows that follow each other without a gap are one long row, with one ragged end.
    const auto is_scalar = [](const block_t &block) { return block.narrow && block.stride == 0; };
    const auto is_gapless = [&](const block_t &block) {
        return block.stride == cols && (!block.narrow || cols == 1);
    };
    const auto is_followed = [&](int ahead) { return ahead < 0 || is_gapless(blocks[ahead]); };
    if (is_gapless(result) && is_followed(operands.ahead[0]) && is_followed(operands.ahead[1]) &&
        ((is_gapless(inputs[Input]) || is_scalar(inputs[Input])) && ...)) {
        ((inputs[Input].narrow = is_scalar(inputs[Input])), ...);
        cols *= rows;
        rows = 1;
    }

    const auto function = [a = operands.a, b = operands.b](auto... x)
                              GRAFT_LAMBDA { return evaluate<Opcode>(a, b, x...); };
    HWY_ALIGN float copies[sizeof...(Input)][batch * lanes];
    for (int64_t row = 0; row < rows; ++row) {
        if constexpr (Opcode == opcode_t::divide_by_row) {
            const float factor = 1 / *inputs[1].row(row);
            if (inputs[1].narrow && std::isnormal(factor)) {
                map_row(
                    result.row(row), cols, {operands, blocks, row},
                    [=](vector_t x) GRAFT_LAMBDA { return x * splat(factor); },
                    reader_t(inputs[0].row(row), inputs[0].narrow, copies[0]));
                continue;
            }
        }
        map_row(result.row(row), cols, {operands, blocks, row}, function,
                reader_t(inputs[Input].row(row), inputs[Input].narrow, copies[Input])...);
    }
}

template <opcode_t Opcode>
constexpr block_op_t block_op() {
    if constexpr (Opcode < opcode_t::add)
        return &map_block<Opcode, 0>;
    else if constexpr (Opcode < opcode_t::multiply_add)
        return &map_block<Opcode, 0, 1>;
    else
        return &map_block<Opcode, 0, 1, 2>;
}

template <size_t... Opcode>
block_op_t look_up(opcode_t opcode, std::index_sequence<Opcode...> /*all*/) {
    static constexpr block_op_t table[] = {block_op<static_cast<opcode_t>(Opcode)>()...};
    return table[static_cast<size_t>(opcode)];
}

block_op_t select_elementwise_op(opcode_t opcode) {
    return look_up(opcode, std::make_index_sequence<static_cast<size_t>(opcode_t::select) + 1>());
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_elementwise_op);

block_op_t elementwise_op_for(opcode_t opcode) {
    return HWY_DYNAMIC_DISPATCH(select_elementwise_op)(opcode);
}

} // namespace graft::simd
#endif
