#include <ostream>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/failure.hpp"
#include "graph/graph_file.hpp"
#include "graph/names.hpp"
#include "graph/op_definition.hpp"
#include "graph/spelling.hpp"

namespace graft {
namespace {

using ordered_json_t = nlohmann::ordered_json;

/// The format has one marker for an unknown rank and for any unknown dim.
ordered_json_t dims_json(const dims_t &dims, bool is_known) {
    if (!is_known || contains(dims, DNNL_GRAPH_UNKNOWN_DIM))
        return ordered_json_t::array({DNNL_GRAPH_UNKNOWN_DIM});
    return std::vector(dims.begin(), dims.end());
}

ordered_json_t tensors_json(const graph_t &graph, const indices_t &values) {
    ordered_json_t list = ordered_json_t::array();
    for (const int value : values) {
        const logical_tensor_t &tensor = graph.values[value].declared;
        const bool is_strided = tensor.layout_type == dnnl_graph_layout_type_strided;
        list.push_back({{"id", tensor.id},
                        {"dtype", name_of(tensor.data_type)},
                        {"shape", dims_json(dims_of(tensor), tensor.ndims >= 0)},
                        {"stride", dims_json(strides_of(tensor), tensor.ndims >= 0 && is_strided)},
                        {"layout_type", name_of(tensor.layout_type)},
                        {"property_type", name_of(tensor.property)}});
    }
    return list;
}

ordered_json_t attribute_json(const attribute_t &attribute) {
    ordered_json_t value =
        std::visit([](const auto &held) { return ordered_json_t(held); }, attribute);
    if (value.is_boolean()) value = value.get<bool>() ? 1 : 0;
    // JSON has no infinity, but it has numbers that are too large for f32.
    if (value.is_number_float() && std::isinf(value.get<float>()))
        value = std::copysign(1e39, value.get<double>());
    return {{"type", name_of(static_cast<attribute_type_t>(attribute.index()))}, {"value", value}};
}

ordered_json_t ids_json(const std::vector<logical_tensor_t> &ports) {
    ordered_json_t ids = ordered_json_t::array();
    for (const logical_tensor_t &port : ports)
        ids.push_back(port.id);
    return ids;
}

} // namespace

void write_graph(std::ostream &out, const graph_t &graph, const dnnl_version_t &version,
                 std::span<const assignment_t> assignments) {
    ordered_json_t ops = ordered_json_t::array();
    for (const node_t &node : graph.nodes) {
        ordered_json_t attributes = ordered_json_t::object();
        for (const auto &[name, value] : node.op->attributes)
            attributes[name_of(name)] = attribute_json(value);
        // Written out, the default would no longer give way to the neighbour.
        if (may_follow_neighbour(*node.op))
            attributes.erase(std::string(name_of(channel_attribute(node.kind()))));
        if (!assignments.empty()) {
            const assignment_t &assignment = assignments[ops.size()];
            attributes["partition_id"] = attribute_json(text(assignment.partition));
            attributes["backend"] = attribute_json(text(assignment.backend));
        }
        ops.push_back({{"id", node.op->id},
                       {"name", node.op->name},
                       {"kind", name_of(node.kind())},
                       {"attrs", attributes},
                       {"inputs", tensors_json(graph, node.inputs)},
                       {"outputs", tensors_json(graph, node.outputs)}});
    }

    const ordered_json_t file = {
        {"version", text(version.major, '.', version.minor, '.', version.patch)},
        {"engine_kind", name_of(graph.settings.engine_kind)},
        {"fpmath_mode", name_of(graph.settings.fpmath)},
        {"fpmath_mode_apply_to_int", graph.settings.fpmath_applies_to_int ? "true" : "false"},
        {"input_ports", ids_json(graph.input_ports())},
        {"output_ports", ids_json(graph.output_ports())},
        {"graph", ops}};
    out << file.dump(2, ' ', false, ordered_json_t::error_handler_t::replace) << '\n';
}

} // namespace graft
