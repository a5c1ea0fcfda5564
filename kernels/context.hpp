// What is known when a partition is compiled.
#pragma once

#include <vector>

#include "graph/graph.hpp"
#include "kernels/simd/source_forms.hpp"
#include "runtime/machine.hpp"

namespace graft {

/// Numbers that are known at compile, such as an op's attributes, as a buffer that kernels can
/// read.
struct literal_t {
    int buffer;
    std::shared_ptr<const void> data;
};

/// A value that products read in rounded blocks, or in bf16. A row program that computes it stores
/// it so too.
struct rounded_source_t {
    int value;
    simd::source_form_t form;
    int buffer;          ///< A temporary, with each row filled up to whole blocks.
    bool replaces_value; ///< Nothing reads the value itself.
};

struct context_t {
    const graph_t &graph;
    /// One for each value of the graph, then the temporaries. Unless a tensor is a view into
    /// another's buffer, its buffer has its own number.
    std::vector<tensor_t> tensors;
    machine_t machine;
    bool caches_constants = false; ///< For weighing costs only: it may change before execute.
    std::vector<literal_t> literals;
    std::vector<rounded_source_t> rounded_sources;

    const tensor_t &input(int node, size_t index) const {
        return tensors[graph.nodes[node].inputs[index]];
    }
    const tensor_t &output(int node, size_t index = 0) const {
        return tensors[graph.nodes[node].outputs[index]];
    }
    const op_t &op(int node) const { return *graph.nodes[node].op; }

    /// Whether the buffer is one of the user's.
    bool is_port(int buffer) const {
        return buffer < graph.value_count() &&
               (graph.values[buffer].is_input() || graph.values[buffer].is_output);
    }

    /// A dense tensor for passing data between kernels. It takes memory only if one uses it.
    tensor_t temporary(data_type_t type, const dims_t &dims) {
        tensors.push_back({type, dims, dense_strides(dims), static_cast<int>(tensors.size())});
        return tensors.back();
    }

    /// A vector that the plan keeps, with these values.
    template <class T>
    tensor_t literal(data_type_t type, std::vector<T> values) {
        const auto kept = std::make_shared<const std::vector<T>>(std::move(values));
        const tensor_t tensor = temporary(type, {std::ssize(*kept)});
        literals.push_back({tensor.buffer, {kept, kept->data()}});
        return tensor;
    }
};

} // namespace graft
