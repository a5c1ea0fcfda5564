// Finds the largest partitions of a graph.
#include <unordered_set>

#include "backend/core/partition.hpp"
#include "graph/names.hpp"
#include "graph/op_definition.hpp"
#include "patterns/joining.hpp"
#include "patterns/matcher.hpp"
#include "patterns/support.hpp"

namespace graft::core {
namespace {

graph_t link_checked(std::vector<op_t> ops, const graph_settings_t &settings) {
    std::unordered_set<size_t> made;
    std::vector<std::shared_ptr<const op_t>> admitted;
    admitted.reserve(ops.size());
    for (op_t &op : ops) {
        validate(op);
        for (const logical_tensor_t &output : op.outputs)
            if (!made.insert(output.id).second)
                fail(dnnl_invalid_graph, op, " makes tensor ", output.id, " a second time");
        op.add_defaults();
        admitted.push_back(std::make_shared<const op_t>(std::move(op)));
    }
    return graph_t::link(admitted, settings);
}

std::vector<size_t> op_ids_of(const graph_t &graph, const std::vector<int> &nodes) {
    std::vector<size_t> ids(nodes.size());
    std::ranges::transform(nodes, ids.begin(), [&](int node) { return graph.nodes[node].op->id; });
    return ids;
}

} // namespace

std::vector<share_t> partition_graph(std::vector<op_t> ops, const graph_settings_t &settings) {
    const graph_t graph = link_checked(std::move(ops), settings);
    std::vector<refusal_t> reasons(graph.nodes.size());
    std::vector<bool> supported(graph.nodes.size());
    for (int node = 0; node < graph.node_count(); ++node) {
        reasons[node] = why_unsupported_as_declared(graph, node);
        supported[node] = reasons[node] == nullptr;
    }
    groups_t groups(graph);
    find_fusions(graph, groups, supported);

    for (const phase_t &phase : groups.in_phases(supported))
        join_around_products(graph, groups, phase.joined);

    std::vector<share_t> shares;
    for (const phase_t &phase : groups.in_phases(supported)) {
        std::vector<graph_t> segments;
        std::vector<int> nodes;
        for (const int group : phase.joined) {
            const indices_t &members = groups.members(group);
            segments.push_back(graph.canonical_subgraph(span_of(members)));
            nodes.insert(nodes.end(), members.begin(), members.end());
        }
        if (!nodes.empty()) {
            const std::unordered_set<size_t> outputs = graph.output_ids_of(nodes);
            const auto is_output = [&](size_t id) { return outputs.contains(id); };
            shares.push_back({op_ids_of(graph, nodes),
                              std::make_shared<partition_t>(std::move(segments), is_output)});
        }
        for (const int group : phase.apart) {
            const int node = groups.members(group)[0];
            shares.push_back({.op_ids = {graph.nodes[node].op->id}, .reason = reasons[node]});
        }
    }
    return shares;
}

std::shared_ptr<const partition_t> partition_whole(std::vector<op_t> ops,
                                                   std::span<const size_t> output_ids,
                                                   const graph_settings_t &settings) {
    const size_t op_count = ops.size();
    std::vector<std::string> labels;
    for (size_t index = 0; index < op_count; ++index) {
        ops[index].id = index;
        labels.push_back(std::string(name_of(ops[index].kind)) + " for " + ops[index].name);
        for (const logical_tensor_t &output : std::vector(ops[index].outputs))
            if (contains(output_ids, output.id))
                ops.push_back({.id = ops.size(), .kind = kind_t::End, .inputs = {output}});
    }

    std::shared_ptr<const partition_t> whole;
    for (const share_t &share : partition_graph(std::move(ops), settings)) {
        if (share.partition != nullptr) {
            require(whole == nullptr, "the ops are not one partition");
            whole = share.partition;
        } else if (share.op_ids[0] < op_count) {
            fail(dnnl_unimplemented, printable(labels[share.op_ids[0]]), ": ", share.reason);
        }
    }
    require(whole != nullptr, "there are no ops");
    return whole;
}

} // namespace graft::core
