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

/// The attribute by which a BiasAdd or a dequantizer says where its channels are.
attr_t channel_attribute(kind_t kind);

/// Whether the op is one of those two, and leaves that attribute out.
bool may_follow_neighbour(const op_t &op);

/// The op with that attribute as its neighbour has it, or nothing if it stands as it is. `tensors`
/// has the shapes of its inputs.
std::optional<op_t> respelled(const graph_t &graph, int node, const std::vector<tensor_t> &tensors);

} // namespace graft
