// The ops of a graph file as objects of the public API.
#pragma once

#include "graph/graph_file.hpp"

namespace graft::harness {

namespace api = dnnl::graph;

api::op to_api(const op_t &op);
/// Finalized.
api::graph to_api(const graph_file_t &file);

} // namespace graft::harness
