// The partition API of the core: graph -> partitions -> compile -> execute.
#pragma once

#include "backend/core/compiled_partition.hpp"
#include "backend/core/segment.hpp"

namespace graft::core {

/// Segments that run one after the other in one execute. Each is compiled and cached on its own, so
/// a new length compiles only those that it reaches, and equal layers compile once.
class partition_t {
public:
    /// Makes a plan for a segment that Graft has declined, or throws.
    using fallback_t = function_ref_t<std::shared_ptr<const plan_t>(
        const segment_t &, const ports_t &, const plan_options_t &, const declined_t &)>;

    /// The graphs are in dependency order, and meet by the ids of their tensors. What one of them
    /// makes is an output of the partition if `is_output` says so, and otherwise lives in scratch.
    partition_t(std::vector<graph_t> segments, function_ref_t<bool(size_t id)> is_output);

    /// As the graph declares them, each once.
    std::vector<logical_tensor_t> inputs() const { return declared_ports(role_t::input); }
    std::vector<logical_tensor_t> outputs() const { return declared_ports(role_t::output); }

    /// What is fused, in the order in which it runs.
    std::vector<const graph_t *> segment_graphs() const;

    /// The owner holds the packed constants. Give all compiles of one model the same one.
    compiled_partition_t compile(const port_lists_t &lists, const host_t &host,
                                 std::shared_ptr<owner_t> owner,
                                 std::optional<fallback_t> fallback = std::nullopt) const;

private:
    enum class role_t : uint8_t { input, output, temporary };

    /// A tensor that enters or leaves a segment.
    struct edge_t {
        logical_tensor_t declared;
        role_t role;
        int first_segment;
        int last_segment;
    };

    /// Which edge a port of a segment is.
    struct link_t {
        int value;
        bool is_input;
        int edge;
    };

    struct linked_segment_t {
        segment_t segment;
        small_vector_t<link_t> links;
    };

    class compiler_t;

    std::vector<logical_tensor_t> declared_ports(role_t role) const;

    std::vector<edge_t> edges_;
    std::vector<linked_segment_t> segments_;
};

/// Some ops of a graph: the largest partition that Graft can run, or one op that it leaves.
struct share_t {
    std::vector<size_t> op_ids;
    std::shared_ptr<const partition_t> partition; ///< Null if the host has to run the op.
    refusal_t reason = nullptr;                   ///< Why, in that case.
};

/// Every op in exactly one share, and the shares in dependency order. A tensor is an output if
/// nothing reads it, or an op that Graft leaves does, such as an End. Fails with `invalid_graph_op`
/// or `invalid_graph`, and a message that names the op.
std::vector<share_t> partition_graph(std::vector<op_t> ops, const graph_settings_t &settings = {});

/// For a host that has chosen ops which Graft runs: all of them as one partition, with those
/// tensors as its outputs even if ops read them too. Fails with `unimplemented` if Graft leaves an
/// op.
std::shared_ptr<const partition_t> partition_whole(std::vector<op_t> ops,
                                                   std::span<const size_t> output_ids,
                                                   const graph_settings_t &settings);

} // namespace graft::core
