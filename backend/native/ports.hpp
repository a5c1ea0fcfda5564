// Matches the logical tensors given to compile with the ports of a partition, and checks them.
#pragma once

#include "backend/backend.hpp"

namespace graft {

struct port_t {
    int value;
    bool is_input;
    size_t position; ///< In its list, which is also where execute finds it.
    logical_tensor_t given;

    bool is_opaque() const { return given.layout_type == dnnl_graph_layout_type_opaque; }
    /// If not, the strides are Graft's to choose.
    bool has_layout() const { return is_input || given.layout_type != dnnl_graph_layout_type_any; }
};

using ports_t = small_vector_t<port_t, 6>;

/// One entry for each input and output value. Fails if one is missing or incomplete.
ports_t bind_ports(const graph_t &graph, const compile_request_t &request);

/// A tensor for each value. The inputs have their shapes and strides, and the outputs as much of a
/// shape as they were given.
std::vector<tensor_t> tensors_of_ports(const graph_t &graph, const ports_t &ports);

/// Once all shapes are inferred: checks those of the outputs, and gives them the strides asked for.
void adopt_outputs(const ports_t &ports, std::vector<tensor_t> &tensors);

} // namespace graft
