#include "patterns/joining.hpp"

#include <algorithm>
#include <map>

#include "graph/op_classes.hpp"
#include "patterns/pattern.hpp"

namespace graft {
namespace {

void join_sibling_products(const graph_t &graph, groups_t &groups, std::span<const int> among) {
    const auto is_product = [&](int node) { return ops::products.has(graph.nodes[node].kind()); };
    std::map<int, indices_t> products_by_source;
    for (const int group : among) {
        const indices_t &members = groups.members(group);
        if (std::ranges::count_if(members, is_product) != 1) continue;
        const int product = *std::ranges::find_if(members, is_product);
        if (graph.nodes[product].kind() == kind_t::MatMul)
            products_by_source[graph.nodes[product].inputs[0]].push_back(product);
    }
    for (const auto &[source, readers] : products_by_source) {
        for (size_t first = 0; first + 1 < readers.size(); first += max_siblings) {
            const size_t count = std::min(max_siblings, readers.size() - first);
            const auto siblings = span_of(readers).subspan(first, count);
            if (groups.obstacle(siblings) == nullptr) groups.merge(siblings);
        }
    }
}

void join_rounded_sources(const graph_t &graph, groups_t &groups, std::span<const int> among) {
    const auto is_made_by = [&](kinds_t kinds, int value) {
        const int producer = graph.values[value].producer;
        return producer != no_node && kinds.has(graph.nodes[producer].kind());
    };
    std::vector<bool> is_among(graph.nodes.size());
    for (const int group : among)
        for (const int node : groups.members(group))
            is_among[node] = true;

    for (int product = 0; product < graph.node_count(); ++product) {
        const node_t &node = graph.nodes[product];
        const bool may_round =
            graph.settings.fpmath == dnnl_fpmath_mode_any || node.op->may_round_source;
        if (!may_round || !is_among[product] || node.kind() != kind_t::MatMul ||
            !is_made_by(ops::dequantizers, node.inputs[1]) ||
            !is_made_by({ops::norms, ops::elementwise}, node.inputs[0]))
            continue;
        // A group with a product of its own would draw the whole model into one segment.
        const int pair[] = {graph.values[node.inputs[0]].producer, product};
        const auto is_product = [&](int member) {
            return ops::products.has(graph.nodes[member].kind());
        };
        if (is_among[pair[0]] &&
            std::ranges::none_of(groups.members(groups.group_of(pair[0])), is_product) &&
            groups.obstacle(pair) == nullptr)
            groups.merge(pair);
    }
}

} // namespace

void join_around_products(const graph_t &graph, groups_t &groups, std::span<const int> among) {
    join_sibling_products(graph, groups, among);
    join_rounded_sources(graph, groups, among);
}

} // namespace graft
