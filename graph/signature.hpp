// Cache keys that hold all that they stand for, so that a hash collision is never a hit.
#pragma once

#include <cstdint>

#include "graph/graph.hpp"

namespace graft {

using signature_t = std::vector<int64_t>;

/// Appends type, shape and strides.
void append(signature_t &signature, const tensor_t &tensor);
void append_attributes(signature_t &signature, const op_t &op);

/// The ops, their attributes and wiring, the declared inner tensors and the fpmath mode. It holds
/// no ids or names, so a graph that is built again has the same signature.
signature_t structural_signature(const graph_t &graph);

} // namespace graft
