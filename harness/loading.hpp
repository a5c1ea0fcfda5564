// Graph files, made ready to run on this machine.
#pragma once

#include "graph/graph_file.hpp"
#include "harness/array.hpp"

namespace graft::harness {

/// The most that a graph's inputs together, or any other tensor, may take.
inline constexpr int64_t max_gibibytes = 8;

/// The graph for the CPU, with inputs given new shapes by texts such as "0=1x128x768".
graph_file_t load_graph(const std::filesystem::path &path,
                        const std::vector<std::string> &shapes = {});

/// Forgets the shapes of all that the ops make, so that the inputs may take others.
void open_inner_shapes(graph_file_t &file);

/// Fails unless every input has a shape and the tensors are within `max_gibibytes`.
void require_runnable(const graph_file_t &file);
void require_within_limit(const logical_tensor_t &tensor);

/// With layout `strided`, and dense unless it has strides already.
logical_tensor_t with_strides(logical_tensor_t tensor);

} // namespace graft::harness
