#include "backend/native_backend.hpp"

#include "backend/native_compilable.hpp"
#include "backend/partitioner.hpp"
#include "backend/stock/routing.hpp"
#include "patterns/joining.hpp"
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

/// Graft's claim on one graph.
class claimant_t {
public:
    claimant_t(partitioner_t &partitioner, const backend_t &backend)
        : partitioner_(partitioner), backend_(backend), graph_(partitioner.graph()),
          groups_(partitioner.groups()), ways_(graph_.nodes.size(), way_t::stock),
          pattern_at_(graph_.nodes.size(), nullptr) {}

    void claim() {
        std::vector supported(graph_.nodes.size(), false);
        for (const int group : partitioner_.free_groups()) {
            const way_t way = way_of(partitioner_, groups_.members(group));
            for (const int node : groups_.members(group)) {
                ways_[node] = way;
                supported[node] = way == way_t::graft;
            }
        }
        if (partitioner_.policy() != policy_t::debug)
            pattern_at_ = find_fusions(graph_, groups_, supported);
        if (partitioner_.policy() == policy_t::largest) claim_runs(supported);

        for (const int group : partitioner_.free_groups()) {
            const way_t way = ways_[groups_.members(group)[0]];
            if (way == way_t::stock_first)
                partitioner_.stand_by(group, compilable_for({group}));
            else if (way != way_t::stock)
                take({group});
        }
    }

private:
    using way_t = route_t::way_t;
    using run_t = std::vector<int>;

    /// Groups keep their order, so no tensor lives longer than it would have.
    void claim_runs(std::vector<bool> joinable) {
        if (!has_unique_tensor_ids()) return;
        // What such a group makes has to keep an address of its own, for the constant cache.
        for (const int group : groups_.in_order())
            if (makes_a_constant(group))
                for (const int node : groups_.members(group))
                    joinable[node] = false;

        for (const run_t &run : runs_of(joinable))
            join_around_products(graph_, groups_, run);
        for (const run_t &run : runs_of(joinable))
            take(run);
    }

    /// Segments find each other's tensors by their ids.
    bool has_unique_tensor_ids() const {
        std::unordered_set<size_t> ids;
        return std::ranges::all_of(graph_.values, [&](const value_t &value) {
            return ids.insert(value.declared.id).second;
        });
    }

    bool makes_a_constant(int group) const {
        const indices_t &members = groups_.members(group);
        for (const int node : members)
            for (const int output : graph_.nodes[node].outputs)
                if (graph_.values[output].declared.property ==
                        dnnl_graph_tensor_property_constant &&
                    graph_.escapes(output, span_of(members)))
                    return true;
        return false;
    }

    /// The longest stretches of groups whose nodes are chosen. An End can wait, so it ends none.
    std::vector<run_t> runs_of(const std::vector<bool> &is_chosen) const {
        std::vector<run_t> runs(1);
        for (const int group : groups_.in_order()) {
            const indices_t &members = groups_.members(group);
            const bool is_end =
                members.size() == 1 && graph_.nodes[members[0]].kind() == kind_t::End;
            if (is_chosen[members[0]])
                runs.back().push_back(group);
            else if (!is_end && !runs.back().empty())
                runs.emplace_back();
        }
        if (runs.back().empty()) runs.pop_back();
        return runs;
    }

    std::shared_ptr<const compilable_t> compilable_for(const run_t &run) const {
        std::vector<graph_t> segments;
        std::vector<int> nodes;
        for (const int group : run) {
            const indices_t &members = groups_.members(group);
            segments.push_back(mergeable_subgraph(partitioner_, members));
            nodes.insert(nodes.end(), members.begin(), members.end());
        }
        const std::unordered_set<size_t> outputs = graph_.output_ids_of(nodes);
        const auto is_output = [&](size_t id) { return run.size() == 1 || outputs.contains(id); };
        return make_native_compilable({std::move(segments), is_output}, partitioner_.has_stock());
    }

    void take(const run_t &run) {
        std::vector<partitioner_t::taken_t> taken;
        for (const int group : run) {
            std::string names;
            for (const int node : groups_.members(group))
                if (pattern_at_[node] != nullptr)
                    names.append(names.empty() ? "" : ",").append(pattern_at_[node]);
            taken.push_back({group, std::move(names)});
        }
        partitioner_.take(std::move(taken), backend_, compilable_for(run));
    }

    partitioner_t &partitioner_;
    const backend_t &backend_;
    const graph_t &graph_;
    groups_t &groups_;
    std::vector<way_t> ways_;              ///< By node.
    std::vector<const char *> pattern_at_; ///< Likewise.
};

class native_backend_t final : public backend_t {
public:
    std::string_view name() const override { return "graft"; }
    void claim(partitioner_t &partitioner) const override {
        claimant_t(partitioner, *this).claim();
    }
};

} // namespace

std::shared_ptr<const backend_t> make_native_backend() {
    return std::make_shared<native_backend_t>();
}

} // namespace graft
