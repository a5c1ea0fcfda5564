#include "patterns/support.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"

namespace graft {
namespace {

using types_t = uint32_t;

constexpr types_t only(data_type_t type) {
    return static_cast<unsigned>(type) < 32 ? types_t{1} << type : 0;
}

constexpr types_t floats = only(dnnl_f32) | only(dnnl_bf16) | only(dnnl_f16);
constexpr types_t s32 = only(dnnl_s32), boolean = only(dnnl_boolean);

constexpr types_t bytes = only(dnnl_s8) | only(dnnl_u8), nibbles = only(dnnl_s4) | only(dnnl_u4);

struct overload_t {
    kinds_t kinds;
    types_t first_input;
    types_t other_inputs;
    types_t outputs;
};

using namespace ops;

constexpr overload_t overloads[] = {
    {{MatMul, windows, unary, commutative, Subtract, Divide, per_channel, TypeCast, along_rows,
      views, Concat},
     floats,
     floats,
     floats},
    {{Add, Subtract}, s32, s32, s32},
    {GreaterEqual, floats, floats, boolean},
    {GreaterEqual, s32, s32, boolean},
    {Select, boolean, floats, floats},
    {GenIndex, floats, 0, s32},
    {quantizers, floats, floats | bytes | s32, bytes},
    {dequantizers, bytes | nibbles, floats | bytes | nibbles | s32, floats},
};

/// For each op kind, a bit for each of its overloads.
constexpr auto overloads_by_kind = [] {
    std::array<uint32_t, kinds_t::capacity> table{};
    for (size_t kind = 0; kind < table.size(); ++kind)
        for (size_t i = 0; i < std::size(overloads); ++i)
            if (overloads[i].kinds.has(static_cast<kind_t>(kind))) table[kind] |= 1U << i;
    return table;
}();

struct known_attribute_t {
    kinds_t kinds;
    attr_t name;
    std::vector<std::string_view> words; ///< The values of a string that Graft understands.
};

bool is_known_attribute(kind_t kind, attr_t name, const attribute_t &value) {
    using enum attr_t;
    constexpr kinds_t quantizing = {quantizers, dequantizers};
    static const auto &table = *new std::vector<known_attribute_t>{
        {{binary, Select}, auto_broadcast, {"none", "numpy"}},
        {MatMul, transpose_a},
        {MatMul, transpose_b},
        {MatMul, accumulation_mode, {"strict", "relaxed", "any", "f32", "f16", "s32"}},
        {Clamp, min},
        {Clamp, max},
        {{Elu, HardSigmoid, LeakyReLU}, alpha},
        {{HardSigmoid, Pow, SoftPlus}, beta},
        {GELU, mode, {"gelu_erf", "gelu_tanh"}},
        {SoftMax, mode, {"none", "inf_as_zero"}},
        {{per_channel, windows}, data_format, {"NCX", "NXC"}},
        {PReLU, per_channel_broadcast},
        {{BatchNormInference, norms}, epsilon},
        {norms, begin_norm_axis},
        {LayerNorm, keep_stats},
        {LayerNorm, use_affine},
        {{GenIndex, Concat, softmaxes, quantizing}, axis},
        {reductions, axes},
        {reductions, keep_dims},
        {quantizing, qtype, {"per_tensor", "per_channel", "per_group"}},
        {{Quantize, Dequantize}, scales},
        {{Quantize, Dequantize}, zps},
        {quantizing, group_shape},
        {windows, strides},
        {windows, dilations},
        {windows, pads_begin},
        {windows, pads_end},
        {windows, auto_pad, {"None", "SAME_UPPER", "SAME_LOWER", "VALID"}},
        {Convolution, groups},
        {Convolution, weights_format, {"XIO", "OIX"}},
        {pools, kernel},
        {pools, rounding_type, {"floor", "ceil"}},
        {AvgPool, exclude_pad},
        {StaticReshape, shape},
        {StaticReshape, special_zero},
        {StaticTranspose, order}};
    const auto *word = std::get_if<std::string>(&value);
    return std::ranges::any_of(table, [&](const known_attribute_t &known) {
        return known.name == name && known.kinds.has(kind) &&
               (word == nullptr || contains(known.words, *word));
    });
}

/// A newer oneDNN may add an attribute, or a value for one, that changes what the op computes.
bool knows_attributes(const op_t &op) {
    return std::ranges::all_of(op.attributes, [&](const auto &attribute) {
        return is_known_attribute(op.kind, attribute.first, attribute.second);
    });
}

} // namespace

bool is_known_kind(const node_t &node) {
    const size_t kind = kinds_t::index(node.kind());
    // A reduction may take its axes from a tensor.
    return kind < overloads_by_kind.size() && overloads_by_kind[kind] != 0 &&
           knows_attributes(*node.op) &&
           (!reductions.has(node.kind()) || node.op->has(attr_t::axes));
}

refusal_t why_unsupported(const node_t &node, function_ref_t<value_facts_t(int value)> facts_of) {
    const size_t kind = kinds_t::index(node.kind());
    uint32_t candidates = kind < overloads_by_kind.size() ? overloads_by_kind[kind] : 0;
    if (candidates == 0) return "Graft has no kernel for this kind of op";
    if (!knows_attributes(*node.op)) return "it has an attribute that Graft does not know";

    const value_facts_t first = facts_of(node.inputs[0]);
    if (along_rows.has(node.kind()) && !runs_along_last_axis(*node.op, first.rank))
        return "it does not run along the last axis alone";

    if (node.kind() == AvgPool && !node.op->get<bool>(attr_t::exclude_pad) &&
        node.op->get<std::string>(attr_t::rounding_type) == "ceil")
        return "it rounds its size up and counts padding, which the API leaves undefined";

    const auto all_within = [&](std::span<const int> values, types_t types) {
        return std::ranges::all_of(
            values, [&](int value) { return (only(facts_of(value).type) & types) != 0; });
    };
    for (; candidates != 0; candidates &= candidates - 1) {
        const overload_t &overload = overloads[std::countr_zero(candidates)];
        if ((only(first.type) & overload.first_input) != 0 &&
            all_within(span_of(node.inputs).subspan(1), overload.other_inputs) &&
            all_within(span_of(node.outputs), overload.outputs))
            return nullptr;
    }
    return "Graft has no kernel for these data types";
}

} // namespace graft
