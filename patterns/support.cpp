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

} // namespace

bool is_known_kind(const node_t &node) {
    const size_t kind = kinds_t::index(node.kind());
    // A reduction may take its axes from a tensor.
    return kind < overloads_by_kind.size() && overloads_by_kind[kind] != 0 &&
           (!reductions.has(node.kind()) || node.op->has(attr_t::axes));
}

refusal_t why_unsupported(const node_t &node, function_ref_t<value_facts_t(int value)> facts_of) {
    const size_t kind = kinds_t::index(node.kind());
    uint32_t candidates = kind < overloads_by_kind.size() ? overloads_by_kind[kind] : 0;
    if (candidates == 0) return "Graft has no kernel for this kind of op";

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
