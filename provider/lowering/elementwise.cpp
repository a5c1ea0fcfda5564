// Functions, arithmetic, comparisons and casts.
#include <cmath>

#include "base/failure.hpp"
#include "provider/evaluation.hpp"
#include "provider/lowering/idioms.hpp"
#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

template <kind_t Kind>
term_t as_it_is(const call_t &call) {
    return recognised(call.b, call.b.op(Kind, call.operands()));
}

template <kind_t Kind>
term_t comparison(const call_t &call) {
    return call.b.op(Kind, call.operands(), {}, dnnl_boolean);
}

template <kind_t Kind>
term_t of_all_inputs(const call_t &call) {
    term_t result = nullptr;
    for (const term_t operand : call.operands())
        result = result == nullptr ? operand : call.b.op(Kind, {result, operand});
    return result;
}

term_t multiply(const call_t &call) {
    if (call[0] == call[1] && is_float(call[0]->type)) return call.b.op(ops::Square, {call[0]});
    return as_it_is<ops::Multiply>(call);
}

/// For the two ops on sizes that the core lacks.
term_t on_integers(const call_t &call, function_ref_t<int64_t(int64_t, int64_t)> function) {
    builder_t &b = call.b;
    const term_t dividends = b.expand(call[0], call[1]->dims);
    integers_t values = evaluate(dividends).integers();
    const integers_t divisors = evaluate(b.expand(call[1], dividends->dims)).integers();
    for (size_t index = 0; index < values.size(); ++index) {
        require(divisors[index] != 0, "it divides by zero");
        require(divisors[index] != -1 || values[index] != INT64_MIN, "its quotient overflows");
        values[index] = function(values[index], divisors[index]);
    }
    return b.cast(b.integers(values, dividends->dims), dividends->type);
}

term_t divide(const call_t &call) {
    if (!is_float(call[0]->type)) return on_integers(call, std::divides<int64_t>());
    if (call[0]->scalar() == 1 && call[0]->rank() <= call[1]->rank())
        return call.b.op(ops::Reciprocal, {call[1]});
    return as_it_is<ops::Divide>(call);
}

term_t modulo(const call_t &call) {
    const bool has_sign_of_divisor = !call.flag("fmod");
    return on_integers(call, [&](int64_t dividend, int64_t divisor) {
        const int64_t rest = dividend % divisor;
        const bool differs = rest != 0 && (rest < 0) != (divisor < 0);
        return has_sign_of_divisor && differs ? rest + divisor : rest;
    });
}

refusal_t why_not_power(const node_view_t &node) {
    const host_tensor_t *exponent = node.constant(1);
    return exponent != nullptr && exponent->size() == 1 ? nullptr
                                                        : "its exponent is not one constant";
}

term_t power(const call_t &call) {
    const term_t base = call.b.expand(call[0], call[1]->dims);
    const float exponent = call[1]->scalar().value();
    if (exponent == 2) return call.b.op(ops::Square, {base});
    return call.b.op(ops::Pow, {base}, {{attr_t::beta, exponent}});
}

/// The nearest whole number, less one step if that lies on the wrong side.
template <kind_t IsWrong, int Step>
term_t round_towards(const call_t &call) {
    builder_t &b = call.b;
    const term_t nearest = b.op(ops::Round, {call[0]});
    const term_t is_wrong = b.op(IsWrong, {nearest, call[0]}, {}, dnnl_boolean);
    return b.select(is_wrong, b.op(ops::Add, {nearest, b.number(Step)}), nearest);
}

term_t clip(const call_t &call) {
    builder_t &b = call.b;
    const auto bound = [&](size_t index, const char *attribute, float otherwise) {
        return call[index] != nullptr ? call[index]->scalar() : call.number(attribute, otherwise);
    };
    // As ONNX has it, a bound that is left out still takes an infinity in.
    const float largest =
        call.input(0).type == dnnl_f16 ? 65504 : std::numeric_limits<float>::max();
    const std::optional<float> low = bound(1, "min", -largest);
    const std::optional<float> high = bound(2, "max", largest);
    if (is_float(call[0]->type) && low && high && *low <= *high)
        return b.op(ops::Clamp, {call[0]}, {{attr_t::min, *low}, {attr_t::max, *high}});

    term_t result = call[0];
    if (call.has_input(1)) result = b.op(ops::Maximum, {result, b.reshape(call[1], {})});
    if (call.has_input(2)) result = b.op(ops::Minimum, {result, b.reshape(call[2], {})});
    return result;
}

term_t parametric_relu(const call_t &call) {
    builder_t &b = call.b;
    const term_t is_negative =
        b.op(op_kind(graft_op_less), {call[0], b.number(0)}, {}, dnnl_boolean);
    return b.select(is_negative, b.op(ops::Multiply, {call[0], call[1]}), call[0]);
}

term_t gelu_in_mode(builder_t &b, term_t x, term_t bias, const std::string &mode) {
    return b.op(ops::GELU, {bias == nullptr ? x : b.op(ops::Add, {x, bias})},
                {{attr_t::mode, mode}});
}

term_t standard_gelu(const call_t &call) {
    const bool is_exact = call.word("approximate", "none") == "none";
    return gelu_in_mode(call.b, call[0], call[1], is_exact ? "gelu_erf" : "gelu_tanh");
}

term_t swish(const call_t &call, float usual_alpha) {
    const term_t scaled = call.b.scale(call[0], call.number("alpha", usual_alpha));
    return call.b.op(ops::Multiply, {call[0], call.b.op(ops::Sigmoid, {scaled})});
}

refusal_t why_not_cast(const node_view_t &node) {
    const data_type_t from = node.input(0).type;
    const data_type_t to = node.output(0).type;
    return from == to || (byte_types.has(from) ? float_types : plain_types).has(to)
               ? nullptr
               : "Graft has no cast between these types";
}

term_t cast(const call_t &call) {
    const data_type_t type = call.output(0).type;
    if (call.input(0).type == type) return call[0];
    if (!byte_types.has(call[0]->type)) return call.b.cast(call[0], type);
    return call.b.op(ops::Dequantize, {call[0]}, {{attr_t::scales, std::vector<float>{1}}}, type);
}

template <kind_t Kind>
term_t with_alpha(const call_t &call, float usual) {
    return call.b.op(Kind, {call[0]}, {{attr_t::alpha, call.number("alpha", usual)}});
}

term_t hard_sigmoid(const call_t &call) {
    return call.b.op(
        ops::HardSigmoid, {call[0]},
        {{attr_t::alpha, call.number("alpha", 0.2F)}, {attr_t::beta, call.number("beta", 0.5F)}});
}

term_t absolute(const call_t &call) {
    if (is_float(call[0]->type)) return as_it_is<ops::Abs>(call);
    return call.b.op(ops::Maximum, {call[0], call.b.scale(call[0], -1)});
}

term_t is_nan(const call_t &call) {
    return call.b.op(op_kind(graft_op_not_equal), {call[0], call[0]}, {}, dnnl_boolean);
}

term_t where(const call_t &call) {
    return recognised(call.b, call.b.select(call[0], call[1], call[2]));
}

refusal_t why_not_where(const node_view_t &node) {
    return plain_types.has(node.input(1).type) ? nullptr : "Graft does not select among bytes";
}

} // namespace

lowerings_t elementwise_lowerings() {
    return {
        {"Abs", absolute, number_types},
        {"Ceil", round_towards<op_kind(graft_op_less), 1>},
        {"Clip", clip, number_types, {"min", "max"}},
        {"Cos", as_it_is<ops::Cos>},
        {"Elu",
         [](const call_t &call) { return with_alpha<ops::Elu>(call, 1); },
         float_types,
         {"alpha"}},
        {"Erf", as_it_is<op_kind(graft_op_erf)>},
        {"Exp", as_it_is<ops::Exp>},
        {"Floor", round_towards<op_kind(graft_op_greater), -1>},
        {"Gelu", standard_gelu, float_types, {"approximate"}},
        {"HardSigmoid", hard_sigmoid, float_types, {"alpha", "beta"}},
        {"HardSwish", as_it_is<ops::HardSwish>},
        {"IsNaN", is_nan},
        {"LeakyRelu",
         [](const call_t &call) { return with_alpha<ops::LeakyReLU>(call, 0.01F); },
         float_types,
         {"alpha"}},
        {"Log", as_it_is<ops::Log>},
        {"Mish", as_it_is<ops::Mish>},
        {"Neg", [](const call_t &call) { return call.b.scale(call[0], -1); }, number_types},
        {"PRelu", parametric_relu},
        {.op = "Pow", .lower = power, .why_not = why_not_power},
        {"Reciprocal", as_it_is<ops::Reciprocal>},
        {"Relu", as_it_is<ops::ReLU>},
        {"Round", as_it_is<ops::Round>},
        {"Sigmoid", as_it_is<ops::Sigmoid>},
        {"Sin", as_it_is<ops::Sin>},
        {"Softplus", as_it_is<ops::SoftPlus>},
        {"Sqrt", as_it_is<ops::Sqrt>},
        {"Swish", [](const call_t &call) { return swish(call, 1); }, float_types, {"alpha"}},
        {"Tanh", as_it_is<ops::Tanh>},
        {"com.microsoft.BiasGelu", standard_gelu},
        {"com.microsoft.FastGelu",
         [](const call_t &call) { return gelu_in_mode(call.b, call[0], call[1], "gelu_tanh"); }},
        {"com.microsoft.Gelu", standard_gelu},
        {"com.microsoft.QuickGelu",
         [](const call_t &call) { return swish(call, 1.702F); },
         float_types,
         {"alpha"}},

        {"Add", as_it_is<ops::Add>, number_types},
        {.op = "Div", .lower = divide, .types = number_types, .folds_integers = true},
        {"Max", of_all_inputs<ops::Maximum>, number_types},
        {"Min", of_all_inputs<ops::Minimum>, number_types},
        {.op = "Mod",
         .lower = modulo,
         .types = {dnnl_s32, dnnl_s64},
         .attributes = {"fmod"},
         .folds_integers = true},
        {"Mul", multiply, number_types},
        {"Sub", as_it_is<ops::Subtract>, number_types},
        {"Sum", of_all_inputs<ops::Add>},

        {"Equal", comparison<op_kind(graft_op_equal)>, number_types},
        {"Greater", comparison<op_kind(graft_op_greater)>, number_types},
        {"GreaterOrEqual", comparison<ops::GreaterEqual>, number_types},
        {"Less", comparison<op_kind(graft_op_less)>, number_types},
        {"LessOrEqual", comparison<op_kind(graft_op_less_equal)>, number_types},
        {"And", as_it_is<op_kind(graft_op_logical_and)>, dnnl_boolean},
        {"Not", as_it_is<op_kind(graft_op_logical_not)>, dnnl_boolean},
        {"Or", as_it_is<op_kind(graft_op_logical_or)>, dnnl_boolean},
        {.op = "Where", .lower = where, .types = dnnl_boolean, .why_not = why_not_where},

        // `saturate` and `round_mode` concern 8-bit floats alone.
        {.op = "Cast",
         .lower = cast,
         .types = {plain_types, byte_types},
         .attributes = {"to", "saturate", "round_mode"},
         .why_not = why_not_cast},
        {.op = "CastLike",
         .lower = cast,
         .types = {plain_types, byte_types},
         .attributes = {"saturate", "round_mode"},
         .why_not = why_not_cast},
    };
}

} // namespace graft::provider
