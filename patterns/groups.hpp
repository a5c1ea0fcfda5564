// A graph's nodes in groups that can each run as a whole.
#pragma once

#include <vector>

#include "graph/match.hpp"

namespace graft {

/// Groups that can all run as one, in this order, and then those that have to stay apart from them.
struct phase_t {
    std::vector<int> joined;
    std::vector<int> apart;
};

/// The groups always form an acyclic graph, and are kept in a dependency order. A merge looks only
/// at the groups placed between its own, and at a bounded number of them, so its cost does not grow
/// with the graph.
class groups_t {
public:
    /// Each node on its own.
    explicit groups_t(const graph_t &graph);
    /// The groups must cover the graph, in dependency order.
    groups_t(const graph_t &graph, std::vector<indices_t> groups);

    int group_of(int node) const { return group_of_[node]; }
    /// In the order of the groups that they came from.
    const indices_t &members(int group) const { return members_[group]; }
    std::vector<int> in_order() const;
    /// All groups in the fewest phases. A group is joined if its nodes are `joinable`.
    std::vector<phase_t> in_phases(const std::vector<bool> &joinable) const;

    /// Why the groups of these nodes cannot become one.
    refusal_t obstacle(std::span<const int> nodes) const;
    /// There must be no obstacle.
    void merge(std::span<const int> nodes);

private:
    /// The groups to merge, and those between them that have to move out of the way.
    struct survey_t {
        indices_t merged;
        indices_t before; ///< The merged group depends on these.
        indices_t after;  ///< These depend on the merged group.
        refusal_t refusal = nullptr;
    };

    enum class direction_t : uint8_t { to_consumers, to_producers };

    survey_t survey(std::span<const int> nodes) const;
    refusal_t reach(const indices_t &merged, direction_t direction, indices_t &found) const;

    const graph_t &graph_;
    std::vector<indices_t> members_; ///< By group. Empty once it is merged into another.
    std::vector<int> group_of_;      ///< By node.
    std::vector<int> position_;      ///< By group: its place in the dependency order.
};

} // namespace graft
