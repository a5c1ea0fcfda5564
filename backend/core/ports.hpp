// The logical tensors given to compile, matched with the ports of a partition and checked.
#pragma once

#include <span>

#include "graph/graph.hpp"

namespace graft::core {

/// As a caller gives them. A list may have any order, and may name a tensor twice.
struct port_lists_t {
    std::span<const logical_tensor_t *> inputs;
    std::span<const logical_tensor_t *> outputs;
    std::span<const int64_t> sizes; ///< What the ops' open sizes stand for.

    /// Where a port is first in its list. Fails if it is not there.
    size_t position_of(size_t id, bool is_input) const;
};

/// Answers `position_of` for one of the lists, which may have all the weights of a model.
class position_index_t {
public:
    position_index_t(const port_lists_t &lists, bool is_input);

    size_t position_of(size_t id) const;

private:
    const port_lists_t &lists_;
    bool is_input_;
    small_vector_t<std::pair<size_t, size_t>> sorted_; ///< Ids and their positions.
};

/// An input or an output of a segment, in one compile.
struct port_t {
    int value;
    bool is_input;
    const logical_tensor_t *given;

    /// If not, the strides are Graft's to choose.
    bool has_layout() const { return is_input || given->layout_type != dnnl_graph_layout_type_any; }
};

using ports_t = small_vector_t<port_t, 16>;

inline bool is_opaque(const logical_tensor_t &tensor) {
    return tensor.layout_type == dnnl_graph_layout_type_opaque;
}

/// Fails unless enough is known of the tensor to compile for it.
void check_complete(const logical_tensor_t &given, bool is_input);

/// A tensor for each value. The inputs have their shapes and strides, and the outputs as much of a
/// shape as they were given.
std::vector<tensor_t> tensors_of_ports(const graph_t &graph, const ports_t &ports);

/// Once all shapes are inferred: checks those of the outputs, and gives them the strides asked for.
void adopt_outputs(const ports_t &ports, std::vector<tensor_t> &tensors);

} // namespace graft::core
