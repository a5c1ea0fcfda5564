// Ops linked by their tensors, in dependency order. A partition is a graph too.
#pragma once

#include <memory>
#include <span>
#include <unordered_set>
#include <vector>

#include "base/containers.hpp"
#include "graph/op.hpp"

namespace graft {

inline constexpr int no_node = -1;

/// Numbers of nodes, or of values, in one graph.
using indices_t = small_vector_t<int>;

struct graph_settings_t {
    dnnl_engine_kind_t engine_kind = dnnl_cpu;
    dnnl_fpmath_mode_t fpmath = dnnl_fpmath_mode_strict;
    bool fpmath_applies_to_int = false;
    /// Stock is at hand, and keeps the ops for which Graft's kernels are not tuned.
    bool has_stock = false;
};

struct node_t {
    std::shared_ptr<const op_t> op;
    indices_t inputs;
    indices_t outputs;
    int arrival = 0; ///< The op's place in the order in which the program added them.

    kind_t kind() const { return op->kind; }
};

struct value_t {
    logical_tensor_t declared;
    int producer = no_node;
    indices_t consumers;    ///< One entry per use.
    bool is_output = false; ///< Made here, and read outside or by nobody.

    bool is_input() const { return producer == no_node; }
    /// Whether a single op reads it and the user does not, so that it need never be stored.
    bool has_one_reader() const { return consumers.size() == 1 && !is_output; }
};

struct graph_t {
    graph_settings_t settings;
    std::vector<node_t> nodes;
    std::vector<value_t> values;

    /// Links ops by tensor id. Fails with `invalid_graph` on a cycle, or if two uses of an id
    /// differ.
    static graph_t link(std::span<const std::shared_ptr<const op_t>> ops,
                        graph_settings_t settings);

    /// The given nodes on their own. They keep their order as far as dependencies allow.
    graph_t subgraph(std::span<const int> members) const;
    /// Likewise, in the canonical order.
    graph_t canonical_subgraph(std::span<const int> members) const;
    /// The ids of the tensors that the given nodes make and anything else needs.
    std::unordered_set<size_t> output_ids_of(std::span<const int> members) const;

    int node_count() const { return static_cast<int>(nodes.size()); }
    int value_count() const { return static_cast<int>(values.size()); }

    /// Once per use, as the API lists them.
    std::vector<logical_tensor_t> input_ports() const;
    std::vector<logical_tensor_t> output_ports() const;

    /// Whether anything but the given nodes needs the value.
    bool escapes(int value, std::span<const int> members) const;

    /// The nodes in a dependency order that puts each as close before its first consumer as it can.
    std::vector<int> local_order() const;
    /// The nodes in a dependency order that follows from the ops and their wiring alone, whatever
    /// their ids and the order in which they were added.
    std::vector<int> canonical_order() const;
};

} // namespace graft
