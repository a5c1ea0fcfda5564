#include "patterns/support.hpp"

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/matmul/dot_choice.hpp"

namespace graft {
namespace {

/// A reduction may take its axes from a tensor, and an Interpolate its sizes.
bool has_shape_in_a_tensor(const op_t &op) {
    if (ops::reductions.has(op.kind)) return !op.has(attr_t::axes);
    return op.kind == ops::Interpolate && op.inputs.size() > 1;
}

/// Whether the pattern `any_axis` takes an op that does not run along the last axis alone.
bool runs_along_any_axis(const graph_t &graph, const op_t &op) {
    // Stock's softmax is about as fast. Its reductions are often a hundred times slower.
    if (ops::softmaxes.has(op.kind)) return op.outputs.size() == 1 && !graph.settings.has_stock;
    return ops::reductions.has(op.kind) && op.inputs.size() == 1 && op.has(attr_t::axes) &&
           !op.get<integers_t>(attr_t::axes).empty();
}

/// Graft computes a ConvTranspose in f32, and stock with the CPU's narrower dot products. Without
/// VNNI, those would saturate. On Arm, most of its builds have none.
bool stays_with_stock(const graph_t &graph, const node_t &node) {
    if (!graph.settings.has_stock || node.kind() != ops::ConvTranspose) return false;
    const int maker = graph.values[node.inputs[0]].producer;
    const bool reads_codes = maker != no_node && graph.nodes[maker].kind() == ops::Dequantize;
    const data_type_t type = node.op->inputs[0].data_type;
    const dot_operands_t operands = reads_codes
                                        ? dot_operands_t{.source = dnnl_u8, .weights = dnnl_s8}
                                        : dot_operands_t{.source = type, .weights = type};
    return (reads_codes || type == dnnl_bf16) && simd::is_of_x86(choose_dot(operands).needs);
}

} // namespace

bool is_known_kind(const graph_t &graph, int node) {
    const op_t &op = *graph.nodes[node].op;
    const op_definition_t *definition = find_definition(op.kind);
    return definition != nullptr && definition->has_kernel() && definition->knows_attributes(op) &&
           !has_shape_in_a_tensor(op) && !stays_with_stock(graph, graph.nodes[node]);
}

refusal_t why_unsupported(const graph_t &graph, int index,
                          function_ref_t<value_facts_t(int value)> facts_of) {
    const node_t &node = graph.nodes[index];
    const op_t &op = *node.op;
    const op_definition_t *definition = find_definition(op.kind);
    if (definition == nullptr || !definition->has_kernel())
        return "Graft has no kernel for this kind of op";
    if (stays_with_stock(graph, node)) return "stock multiplies these types faster on this CPU";
    if (!definition->knows_attributes(op)) return "it has an attribute that Graft does not know";

    if (ops::along_rows.has(op.kind) && !runs_along_last_axis(op, facts_of(node.inputs[0]).rank) &&
        !runs_along_any_axis(graph, op))
        return "it does not run along the last axis alone";
    if (has_shape_in_a_tensor(op)) return "the shape of its result comes in a tensor";
    if (op.kind == ops::AvgPool && !op.get<bool>(attr_t::exclude_pad) &&
        op.get<std::string>(attr_t::rounding_type) == "ceil")
        return "it rounds its size up and counts padding, which the API leaves undefined";

    const auto types_of = [&](const indices_t &values) {
        small_vector_t<data_type_t> types;
        for (const int value : values)
            types.push_back(facts_of(value).type);
        return types;
    };
    if (!definition->takes_types(span_of(types_of(node.inputs)), span_of(types_of(node.outputs))))
        return "Graft has no kernel for these data types";
    return nullptr;
}

refusal_t why_unsupported_as_declared(const graph_t &graph, int node) {
    return why_unsupported(graph, node, [&](int value) {
        const logical_tensor_t &declared = graph.values[value].declared;
        return value_facts_t{declared.data_type, declared.ndims};
    });
}

} // namespace graft
