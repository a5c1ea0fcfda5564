#include "patterns/support.hpp"

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"

namespace graft {

bool is_known_kind(const node_t &node) {
    const op_definition_t *definition = find_definition(node.kind());
    // A reduction may take its axes from a tensor.
    const bool lacks_axes = ops::reductions.has(node.kind()) && !node.op->has(attr_t::axes);
    return definition != nullptr && definition->has_kernel() &&
           definition->knows_attributes(*node.op) && !lacks_axes;
}

refusal_t why_unsupported(const node_t &node, function_ref_t<value_facts_t(int value)> facts_of) {
    const op_t &op = *node.op;
    const op_definition_t *definition = find_definition(op.kind);
    if (definition == nullptr || !definition->has_kernel())
        return "Graft has no kernel for this kind of op";
    if (!definition->knows_attributes(op)) return "it has an attribute that Graft does not know";

    if (ops::along_rows.has(op.kind) && !runs_along_last_axis(op, facts_of(node.inputs[0]).rank))
        return "it does not run along the last axis alone";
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
    return why_unsupported(graph.nodes[node], [&](int value) {
        const logical_tensor_t &declared = graph.values[value].declared;
        return value_facts_t{declared.data_type, declared.ndims};
    });
}

} // namespace graft
