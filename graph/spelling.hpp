// Ops that stock reads by their neighbours, whatever their own attributes say. Programs have come
// to rely on that, so they mean the same here.
//
// A BiasAdd right after a product adds along the product's channels, and weights that are
// dequantized per channel have a scale for each output channel. An attribute that the program gave
// and that fits the shapes still stands.
#pragma once

#include <optional>

#include "graph/graph.hpp"

namespace graft {

/// The data format of the product whose bias the BiasAdd could have been.
std::optional<std::string> format_of_product(const graph_t &graph, const node_t &bias_add);

/// The MatMul or Convolution that alone reads what the op makes, as its weights, or null. A cast
/// may lie between them.
const node_t *product_of_weights(const graph_t &graph, const node_t &dequantizer);

/// Where a product's weights have the output channels. It may count from the end.
int64_t output_axis_of_weights(const op_t &product);

/// The attribute by which a BiasAdd or a dequantizer says where its channels are.
attr_t channel_attribute(kind_t kind);

/// Whether the op is one of those two, and leaves that attribute out.
bool may_follow_neighbour(const op_t &op);

/// The op with that attribute as its neighbour has it, or nothing if it stands as it is. `tensors`
/// has the shapes of its inputs.
std::optional<op_t> respelled(const graph_t &graph, int node, const std::vector<tensor_t> &tensors);

} // namespace graft
