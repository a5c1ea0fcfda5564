#include "patterns/groups.hpp"

#include <algorithm>
#include <numeric>

namespace graft {
namespace {

// These bound the cost of a merge, and of compiling its result.
constexpr size_t max_group_size = 256;
constexpr int max_edges_searched = 4096;
constexpr size_t max_groups_moved = 256;

std::vector<indices_t> singletons(int count) {
    std::vector<indices_t> groups(count);
    for (int node = 0; node < count; ++node)
        groups[node].push_back(node);
    return groups;
}

} // namespace

groups_t::groups_t(const graph_t &graph) : groups_t(graph, singletons(graph.node_count())) {}

groups_t::groups_t(const graph_t &graph, std::vector<indices_t> groups)
    : graph_(graph), members_(std::move(groups)), group_of_(graph.nodes.size()),
      position_(members_.size()) {
    std::iota(position_.begin(), position_.end(), 0);
    for (int group = 0; group < std::ssize(members_); ++group)
        for (const int node : members_[group])
            group_of_[node] = group;
}

std::vector<int> groups_t::in_order() const {
    // Merges leave places that no group has.
    constexpr int vacant = -1;
    std::vector<int> order(members_.size(), vacant);
    for (int group = 0; group < std::ssize(members_); ++group)
        if (!members_[group].empty()) order[position_[group]] = group;
    std::erase(order, vacant);
    return order;
}

std::vector<phase_t> groups_t::in_phases(const std::vector<bool> &joinable) const {
    std::vector<phase_t> phases;
    std::vector<size_t> phase_of(members_.size(), 0);
    for (const int group : in_order()) {
        const bool joins = joinable[members_[group][0]];
        size_t &phase = phase_of[group];
        for (const int node : members_[group]) {
            for (const int input : graph_.nodes[node].inputs) {
                const int producer = graph_.values[input].producer;
                if (producer == no_node) continue;
                // The groups that stay apart run after the joined ones of their phase.
                const bool has_to_wait = joins && !joinable[producer];
                phase = std::max(phase, phase_of[group_of_[producer]] + (has_to_wait ? 1 : 0));
            }
        }
        phases.resize(std::max(phases.size(), phase + 1));
        if (joins)
            phases[phase].joined.push_back(group);
        else
            phases[phase].apart.push_back(group);
    }
    return phases;
}

/// Finds the other groups that depend on the merged ones, or that those depend on, as far as they
/// are placed among them.
refusal_t groups_t::reach(const indices_t &merged, direction_t direction, indices_t &found) const {
    const int first = position_[merged.front()];
    const int last = position_[merged.back()];
    int edges = 0;
    // The search is breadth first. Its queue is `merged` and then `found`, which grows meanwhile.
    for (size_t next = 0; next < merged.size() + found.size(); ++next) {
        const bool from_outside = next >= merged.size();
        const int visited = from_outside ? found[next - merged.size()] : merged[next];
        bool closes_cycle = false;
        const auto follow = [&](int node) {
            ++edges;
            if (node == no_node) return;
            const int group = group_of_[node];
            if (position_[group] < first || position_[group] > last) return;
            if (contains(merged, group))
                closes_cycle |= from_outside;
            else if (found.size() <= max_groups_moved)
                add_once(found, group);
        };
        for (const int node : members_[visited]) {
            if (direction == direction_t::to_consumers) {
                for (const int output : graph_.nodes[node].outputs)
                    std::ranges::for_each(graph_.values[output].consumers, follow);
            } else {
                for (const int input : graph_.nodes[node].inputs)
                    follow(graph_.values[input].producer);
            }
        }
        if (closes_cycle) return "an op outside the match both feeds it and depends on it";
        if (edges > max_edges_searched || found.size() > max_groups_moved)
            return "its ops lie too far apart in the graph";
    }
    return nullptr;
}

groups_t::survey_t groups_t::survey(std::span<const int> nodes) const {
    survey_t result;
    size_t merged_ops = 0;
    for (const int node : nodes) {
        const int group = group_of_[node];
        if (add_once(result.merged, group)) merged_ops += members_[group].size();
    }
    if (result.merged.size() == 1) return result;

    const auto position_of = [&](int group) { return position_[group]; };
    std::ranges::sort(result.merged, {}, position_of);
    if (merged_ops > max_group_size)
        result.refusal = "the partition would have too many ops";
    else
        result.refusal = reach(result.merged, direction_t::to_consumers, result.after);
    // With nothing that has to follow it, the merged group just takes the last of its places.
    if (result.refusal == nullptr && !result.after.empty())
        result.refusal = reach(result.merged, direction_t::to_producers, result.before);
    std::ranges::sort(result.before, {}, position_of);
    std::ranges::sort(result.after, {}, position_of);
    return result;
}

refusal_t groups_t::obstacle(std::span<const int> nodes) const {
    return survey(nodes).refusal;
}

// The reordering is Pearce and Kelly's: the groups concerned share out the places they had.
void groups_t::merge(std::span<const int> nodes) {
    const auto [merged, before, after, refusal] = survey(nodes);
    indices_t places;
    for (const indices_t *groups : {&before, &merged, &after})
        for (const int group : *groups)
            places.push_back(position_[group]);
    std::ranges::sort(places);
    for (size_t i = 0; i < before.size(); ++i)
        position_[before[i]] = places[i];
    // The earliest of the merged groups takes in the others.
    const int survivor = merged[0];
    const size_t own_place = places.size() - after.size() - 1;
    position_[survivor] = places[own_place];
    for (size_t i = 0; i < after.size(); ++i)
        position_[after[i]] = places[own_place + 1 + i];

    for (size_t i = 1; i < merged.size(); ++i) {
        const indices_t moved = std::exchange(members_[merged[i]], {});
        for (const int node : moved) {
            group_of_[node] = survivor;
            members_[survivor].push_back(node);
        }
    }
}

} // namespace graft
