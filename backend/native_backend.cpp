#include "backend/native_backend.hpp"

#include "backend/native_compilable.hpp"
#include "backend/partitioner.hpp"
#include "backend/stock/routing.hpp"
#include "patterns/matcher.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

/// The route that the group can really take, given which backends there are.
route_t::way_t way_of(partitioner_t &partitioner, const indices_t &nodes) {
    using enum route_t::way_t;
    const graph_t &graph = partitioner.graph();
    // Where stock cannot be had, its faster instructions are of no use.
    const bool has_stock = partitioner.has_stock() && partitioner.unit_of(nodes[0]).handle;
    const route_t route = route_of(has_stock ? partitioner.cpu() : cpu_t{}, graph, nodes);
    if (route.way == graft || (route.way == mixed && has_stock)) return route.way;

    const op_t &obstacle = *graph.nodes[route.node].op;
    log("leaves ", obstacle, nodes.size() > 1 ? " and the ops that stock fuses with it: " : ": ",
        route.reason);
    for (const int node : nodes)
        partitioner.leave(node, node == route.node ? route.reason
                                                   : text("stock fuses it with ", obstacle));
    return route.way == stock_first ? stock_first : stock;
}

/// A tensor between two of stock's partitions is a port there, and may take any shape at compile.
/// That must not change because Graft has merged the two.
graph_t mergeable_subgraph(const partitioner_t &partitioner, const indices_t &nodes) {
    const graph_t &whole = partitioner.graph();
    std::vector<size_t> former_ports;
    for (const int node : nodes)
        for (const int output : whole.nodes[node].outputs)
            if (whole.escapes(output, span_of(partitioner.unit_of(node).nodes)))
                former_ports.push_back(whole.values[output].declared.id);
    graph_t graph = whole.canonical_subgraph(span_of(nodes));
    for (value_t &value : graph.values)
        if (contains(former_ports, value.declared.id))
            value.declared.ndims = DNNL_GRAPH_UNKNOWN_NDIMS;
    return graph;
}

class native_backend_t final : public backend_t {
public:
    std::string_view name() const override { return "graft"; }

    void claim(partitioner_t &partitioner) const override {
        const graph_t &graph = partitioner.graph();
        groups_t &groups = partitioner.groups();
        std::vector ways(graph.nodes.size(), route_t::way_t::stock);
        std::vector supported(graph.nodes.size(), false);
        for (const int group : partitioner.free_groups()) {
            const route_t::way_t way = way_of(partitioner, groups.members(group));
            for (const int node : groups.members(group)) {
                ways[node] = way;
                supported[node] = way == route_t::way_t::graft;
            }
        }

        std::vector<const char *> pattern_at(graph.nodes.size(), nullptr);
        if (partitioner.fuses()) pattern_at = find_fusions(graph, groups, supported);

        for (const int group : partitioner.free_groups()) {
            const indices_t &nodes = groups.members(group);
            if (ways[nodes[0]] == route_t::way_t::stock) continue;
            core::partition_t partition({mergeable_subgraph(partitioner, nodes)},
                                        [](size_t) { return true; });
            auto compilable = make_native_compilable(std::move(partition), partitioner.has_stock());
            if (ways[nodes[0]] == route_t::way_t::stock_first) {
                partitioner.stand_by(group, std::move(compilable));
                continue;
            }
            std::string names;
            for (const int node : nodes)
                if (pattern_at[node])
                    names.append(names.empty() ? "" : ",").append(pattern_at[node]);
            partitioner.take(group, *this, std::move(compilable), std::move(names));
        }
    }
};

} // namespace

std::shared_ptr<const backend_t> make_native_backend() {
    return std::make_shared<native_backend_t>();
}

} // namespace graft
