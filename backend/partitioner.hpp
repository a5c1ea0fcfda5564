// Shares a graph out among the backends.
#pragma once

#include "backend/backend.hpp"
#include "backend/stock/cpu.hpp"
#include "backend/stock/stock_filter.hpp"
#include "patterns/groups.hpp"

namespace graft {

struct partition_t {
    /// So many of `nodes` that are compiled together.
    struct segment_t {
        size_t node_count;
        std::string patterns;
    };

    size_t id = 0;
    graph_t graph;
    std::vector<int> nodes; ///< In the whole graph.
    std::string_view backend = "none";
    std::shared_ptr<const compilable_t> compilable; ///< Null if no backend runs it.
    std::vector<segment_t> segments;                ///< One, unless the policy is `largest`.
    std::vector<std::string> reasons; ///< For each of `nodes`, why Graft left it, if it did.

    /// Those of all segments, with commas.
    std::string patterns() const;
};

enum class policy_t : uint8_t {
    debug,   ///< Each op alone.
    fusion,  ///< A partition for each fused subgraph. Programs assert how many they get.
    largest, ///< As few as can be.
};

/// Graphs and partitions draw from one counter.
size_t next_object_id();

/// Every op in exactly one partition, and the partitions in dependency order.
std::vector<std::shared_ptr<const partition_t>>
make_partitions(const graph_t &graph, policy_t policy, const cpu_t &cpu = this_cpu());

/// The state of one partitioning, as the backends see it. The groups start out as stock's
/// partitions. A backend may merge free groups but cannot split one, so no subgraph ever comes back
/// in more pieces than stock makes of it.
class partitioner_t {
public:
    partitioner_t(const graph_t &graph, const cpu_t &cpu, policy_t policy);

    const graph_t &graph() const { return graph_; }
    const cpu_t &cpu() const { return cpu_; }
    /// Under `debug`, groups must stay as they are.
    policy_t policy() const { return policy_; }
    /// Whether stock's graph backend may run anything.
    bool has_stock() const { return graph_.settings.has_stock; }
    groups_t &groups() { return groups_; }

    std::vector<int> free_groups() const;
    /// Stock's partition that the node is in.
    const stock_unit_t &unit_of(int node) const { return units_[unit_of_[node]]; }

    /// Notes why Graft does not take an op. The first reason stands.
    void leave(int node, std::string reason) {
        if (reasons_[node].empty()) reasons_[node] = std::move(reason);
    }

    /// Offers to run the group where its tensors are not dense, or the backend that takes it would
    /// get it wrong or cannot compile it.
    void stand_by(int group, std::shared_ptr<const compilable_t> substitute) {
        substitutes_[group] = std::move(substitute);
    }

    struct taken_t {
        int group;
        std::string patterns;
    };

    /// Makes one partition of the groups. They follow each other in `groups().in_order()`, with
    /// nothing but Ends between them.
    void take(std::vector<taken_t> groups, const backend_t &backend,
              std::shared_ptr<const compilable_t> compilable);

    std::vector<std::shared_ptr<const partition_t>> finish() const;

private:
    struct claim_t {
        std::string_view backend;
        std::shared_ptr<const compilable_t> compilable;
        std::vector<taken_t> groups; ///< Only in the claim of the first.
    };

    const graph_t &graph_;
    cpu_t cpu_;
    policy_t policy_;
    std::vector<stock_unit_t> units_;
    std::vector<int> unit_of_;
    groups_t groups_;
    std::vector<claim_t> claims_; ///< By group.
    std::vector<std::string> reasons_;
    std::vector<std::shared_ptr<const compilable_t>> substitutes_; ///< By group.
};

} // namespace graft
