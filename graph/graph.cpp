#include "graph/graph.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <unordered_map>

#include <boost/container_hash/hash.hpp>

#include "base/failure.hpp"

namespace graft {
namespace {

indices_t producers_of(const graph_t &graph, int node) {
    indices_t producers;
    for (const int input : graph.nodes[node].inputs)
        if (!graph.values[input].is_input()) producers.push_back(graph.values[input].producer);
    return producers;
}

/// Lists each root after all that it depends on, depth first and without recursion.
std::vector<int> post_order(const graph_t &graph, std::span<const int> roots,
                            function_ref_t<indices_t(int)> dependencies_of) {
    enum class state_t : uint8_t { unseen, open, listed };
    std::vector<state_t> states(graph.nodes.size(), state_t::unseen);
    std::vector<int> order;
    std::vector<int> stack(roots.rbegin(), roots.rend());
    while (!stack.empty()) {
        const int node = stack.back();
        if (states[node] != state_t::unseen) {
            if (states[node] == state_t::open) order.push_back(node);
            states[node] = state_t::listed;
            stack.pop_back();
            continue;
        }
        states[node] = state_t::open;
        const indices_t dependencies = dependencies_of(node);
        for (const int next : std::views::reverse(dependencies)) {
            if (states[next] == state_t::open)
                fail(dnnl_invalid_graph, *graph.nodes[node].op, " depends on its own result");
            if (states[next] == state_t::unseen) stack.push_back(next);
        }
    }
    return order;
}

/// Sorts the nodes by dependency and fills in the consumers, given inputs, outputs and producers.
void sort_and_connect(graph_t &graph) {
    std::vector<int> all(graph.nodes.size());
    std::iota(all.begin(), all.end(), 0);
    std::vector<node_t> sorted;
    sorted.reserve(all.size());
    for (const int node : post_order(graph, all, [&](int n) { return producers_of(graph, n); }))
        sorted.push_back(std::move(graph.nodes[node]));
    graph.nodes = std::move(sorted);

    for (int node = 0; node < graph.node_count(); ++node) {
        for (const int input : graph.nodes[node].inputs)
            graph.values[input].consumers.push_back(node);
        for (const int output : graph.nodes[node].outputs)
            graph.values[output].producer = node;
    }
}

} // namespace

graph_t graph_t::link(std::span<const std::shared_ptr<const op_t>> ops, graph_settings_t settings) {
    graph_t graph{.settings = settings};
    std::unordered_map<size_t, int> by_id;
    const auto value_for = [&](const op_t &op, const logical_tensor_t &tensor, int producer) {
        const auto [entry, is_new] = by_id.try_emplace(tensor.id, graph.value_count());
        if (!is_new && !same_description(graph.values[entry->second].declared, tensor))
            fail(dnnl_invalid_graph, op, " describes tensor ", tensor.id,
                 " with another type, shape, layout or property than its other uses");
        // Of two producers of one id, the later feeds the consumers.
        if (is_new || producer != no_node) {
            entry->second = graph.value_count();
            graph.values.push_back({.declared = tensor, .producer = producer});
        }
        return entry->second;
    };

    for (const auto &op : ops) {
        node_t node{.op = op, .arrival = graph.node_count()};
        for (const logical_tensor_t &output : op->outputs)
            node.outputs.push_back(value_for(*op, output, node.arrival));
        graph.nodes.push_back(std::move(node));
    }
    for (node_t &node : graph.nodes)
        for (const logical_tensor_t &input : node.op->inputs)
            node.inputs.push_back(value_for(*node.op, input, no_node));

    sort_and_connect(graph);
    for (value_t &value : graph.values)
        value.is_output = value.consumers.empty();
    return graph;
}

graph_t graph_t::subgraph(std::span<const int> members) const {
    graph_t part{.settings = settings};
    std::unordered_map<int, int> renumbered;
    const auto adopt = [&](int &value) {
        const auto [entry, is_new] = renumbered.try_emplace(value, part.value_count());
        if (is_new) part.values.push_back({.declared = values[value].declared});
        value = entry->second;
    };
    for (const int member : members) {
        node_t node = nodes[member];
        std::ranges::for_each(node.inputs, adopt);
        std::ranges::for_each(node.outputs, adopt);
        for (const int output : node.outputs)
            part.values[output].producer = part.node_count();
        part.nodes.push_back(std::move(node));
    }

    sort_and_connect(part);
    for (const auto &[whole, own] : renumbered) {
        value_t &value = part.values[own];
        const bool read_outside = value.consumers.size() < values[whole].consumers.size();
        // A front end's groups may have an End in them.
        const bool is_ended = std::ranges::any_of(
            value.consumers, [&](int node) { return part.nodes[node].kind() == kind_t::End; });
        value.is_output =
            !value.is_input() && (values[whole].is_output || read_outside || is_ended);
    }
    return part;
}

graph_t graph_t::canonical_subgraph(std::span<const int> members) const {
    graph_t part = subgraph(members);
    const std::vector<int> order = part.canonical_order();
    // The values are numbered as the nodes meet them, so this is needed even if no node moves.
    return part.subgraph(order);
}

std::unordered_set<size_t> graph_t::output_ids_of(std::span<const int> members) const {
    const std::unordered_set<int> inside(members.begin(), members.end());
    const auto is_inside = [&](int node) { return inside.contains(node); };
    std::unordered_set<size_t> ids;
    for (const int member : members) {
        for (const int output : nodes[member].outputs) {
            const value_t &value = values[output];
            if (value.is_output || !std::ranges::all_of(value.consumers, is_inside))
                ids.insert(value.declared.id);
        }
    }
    return ids;
}

std::vector<logical_tensor_t> graph_t::input_ports() const {
    std::vector<logical_tensor_t> ports;
    for (const node_t &node : nodes)
        for (const int input : node.inputs)
            if (values[input].is_input()) ports.push_back(values[input].declared);
    return ports;
}

std::vector<logical_tensor_t> graph_t::output_ports() const {
    std::vector<logical_tensor_t> ports;
    for (const node_t &node : nodes)
        for (const int output : node.outputs)
            if (values[output].is_output) ports.push_back(values[output].declared);
    return ports;
}

bool graph_t::escapes(int value, std::span<const int> members) const {
    const auto is_member = [&](int node) { return contains(members, node); };
    return values[value].is_output || !std::ranges::all_of(values[value].consumers, is_member);
}

std::vector<int> graph_t::canonical_order() const {
    // A node's hash covers all that it depends on. It only has to put the last nodes in order.
    std::vector<size_t> hashes(nodes.size());
    std::vector<int> sinks;
    for (int index = 0; index < node_count(); ++index) {
        const node_t &node = nodes[index];
        size_t &hash = hashes[index] =
            boost::hash_value(std::tie(node.op->kind, node.op->attributes));
        for (const int input : node.inputs) {
            const auto &[declared, producer, consumers, is_output] = values[input];
            boost::hash_combine(hash,
                                std::tuple(declared.data_type, dims_of(declared), consumers.size(),
                                           is_output, producer == no_node ? 0 : hashes[producer]));
        }
        if (std::ranges::all_of(node.outputs,
                                [&](int output) { return values[output].consumers.empty(); }))
            sinks.push_back(index);
    }
    std::ranges::stable_sort(sinks, {}, [&](int node) { return hashes[node]; });
    return post_order(*this, sinks, [&](int node) { return producers_of(*this, node); });
}

std::vector<int> graph_t::local_order() const {
    std::vector<int> depths(nodes.size(), 0);
    std::vector<bool> is_read(nodes.size(), false);
    for (int node = 0; node < node_count(); ++node) {
        for (const int producer : producers_of(*this, node)) {
            depths[node] = std::max(depths[node], depths[producer] + 1);
            is_read[producer] = true;
        }
    }
    std::vector<int> sinks;
    for (int node = 0; node < node_count(); ++node)
        if (!is_read[node]) sinks.push_back(node);
    std::ranges::stable_sort(sinks, {}, [&](int node) { return depths[node]; });

    // With the long path first, a short side branch lands right before the op that reads it.
    return post_order(*this, sinks, [&](int node) {
        indices_t producers = producers_of(*this, node);
        std::ranges::stable_sort(producers, std::greater(), [&](int n) { return depths[n]; });
        return producers;
    });
}

} // namespace graft
