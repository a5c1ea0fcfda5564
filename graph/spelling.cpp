#include "graph/spelling.hpp"

#include "graph/op_classes.hpp"

namespace graft {
namespace {

bool is_per_channel_dequantizer(const op_t &op) {
    return ops::dequantizers.has(op.kind) && op.get<std::string>(attr_t::qtype) == "per_channel";
}

/// The op that alone reads the value, or null.
const node_t *sole_reader(const graph_t &graph, int value) {
    const value_t &found = graph.values[value];
    if (found.is_output || found.consumers.size() != 1) return nullptr;
    return &graph.nodes[found.consumers[0]];
}

/// Whether a static Dequantize makes the value, with a cast after it or without.
bool is_made_of_codes(const graph_t &graph, int value) {
    int maker = graph.values[value].producer;
    if (maker != no_node && graph.nodes[maker].kind() == kind_t::TypeCast)
        maker = graph.values[graph.nodes[maker].inputs[0]].producer;
    return maker != no_node && graph.nodes[maker].kind() == kind_t::Dequantize;
}

/// Only such a convolution overrules a default axis that fits. Stock runs the dequantizer of any
/// other product on its own, and so as it is written.
bool convolves_codes(const graph_t &graph, const node_t &product) {
    return product.kind() == kind_t::Convolution && is_made_of_codes(graph, product.inputs[0]) &&
           is_made_of_codes(graph, product.inputs[1]);
}

/// The length of the axis that a data format or an axis attribute names, or -1 if there is none.
int64_t channels_under(const attribute_t &spelling, const tensor_t &data) {
    const auto *format = std::get_if<std::string>(&spelling);
    const int64_t axis = format ? (*format == "NCX" ? 1 : -1) : std::get<int64_t>(spelling);
    return axis >= -data.rank() && axis < data.rank() ? data.dim(axis) : -1;
}

} // namespace

std::optional<std::string> format_of_product(const graph_t &graph, const node_t &bias_add) {
    const value_t &source = graph.values[bias_add.inputs[0]];
    if (source.is_input() || sole_reader(graph, bias_add.inputs[0]) == nullptr) return std::nullopt;
    const node_t &product = graph.nodes[source.producer];
    if (product.inputs.size() != 2) return std::nullopt;
    if (product.kind() == kind_t::MatMul) return "NXC";
    if (product.kind() == kind_t::Convolution)
        return product.op->get<std::string>(attr_t::data_format);
    return std::nullopt;
}

const node_t *product_of_weights(const graph_t &graph, const node_t &dequantizer) {
    int weights = dequantizer.outputs[0];
    const node_t *reader = sole_reader(graph, weights);
    if (reader != nullptr && reader->kind() == kind_t::TypeCast) {
        weights = reader->outputs[0];
        reader = sole_reader(graph, weights);
    }
    const bool multiplies = reader != nullptr && ops::products.has(reader->kind());
    return multiplies && reader->inputs[1] == weights ? reader : nullptr;
}

int64_t output_axis_of_weights(const op_t &product) {
    if (product.kind == kind_t::MatMul) return product.get<bool>(attr_t::transpose_b) ? -2 : -1;
    return product.get<std::string>(attr_t::weights_format) == "OIX" ? 0 : -1;
}

attr_t channel_attribute(kind_t kind) {
    return kind == kind_t::BiasAdd ? attr_t::data_format : attr_t::axis;
}

bool may_follow_neighbour(const op_t &op) {
    return contains(op.left_out, channel_attribute(op.kind)) &&
           (op.kind == kind_t::BiasAdd || is_per_channel_dequantizer(op));
}

std::optional<op_t> respelled(const graph_t &graph, int node_index,
                              const std::vector<tensor_t> &tensors) {
    const node_t &node = graph.nodes[node_index];
    const op_t &op = *node.op;
    std::optional<attribute_t> neighbours;
    bool default_yields = may_follow_neighbour(op);
    if (op.kind == kind_t::BiasAdd) {
        if (const auto format = format_of_product(graph, node)) neighbours = *format;
    } else if (is_per_channel_dequantizer(op)) {
        const node_t *product = product_of_weights(graph, node);
        if (product == nullptr) return std::nullopt;
        neighbours = output_axis_of_weights(*product->op);
        default_yields = default_yields && convolves_codes(graph, *product);
    }
    if (!neighbours) return std::nullopt;

    const attribute_t &own = op.attributes.at(channel_attribute(op.kind));
    const tensor_t &data = tensors[node.inputs[0]];
    const int64_t parameters = node.inputs.size() > 1
                                   ? tensors[node.inputs[1]].size()
                                   : std::ssize(op.get<std::vector<float>>(attr_t::scales));
    const bool own_stands = !default_yields && channels_under(own, data) == parameters;
    if (own_stands || own == *neighbours || channels_under(*neighbours, data) != parameters)
        return std::nullopt;

    op_t changed = op;
    changed.attributes[channel_attribute(op.kind)] = *neighbours;
    return changed;
}

} // namespace graft
