// Covers a graph with matches. It runs twice: on the whole graph, to decide what shares a
// partition, and on each partition at compile, where the kernels judge what suits the shapes.
#pragma once

#include "patterns/groups.hpp"
#include "patterns/pattern.hpp"

namespace graft {

class matcher_t {
public:
    using judge_t = function_ref_t<refusal_t(const pattern_t &, const match_t &)>;
    using take_t = function_ref_t<void(const pattern_t &, const match_t &)>;

    /// Ops that merely read the same tensor are no reason to share a partition, but once they do,
    /// they count as connected.
    enum class scope_t : uint8_t { graph, partition };

    /// Only `available` ops are matched.
    matcher_t(const graph_t &graph, groups_t &groups, std::vector<bool> available, scope_t scope);

    /// Merges the groups of each match. `take` gets the match that `judge` accepted last. Every
    /// refusal is logged with its reason.
    void cover(const pattern_list_t &list, judge_t judge, take_t take);

    /// The available ops that no match took, each with the last reason for it.
    std::vector<std::pair<int, refusal_t>> leftovers() const;

private:
    refusal_t check(const pattern_t &pattern, const match_t &match, judge_t judge) const;
    refusal_t grow_and_check(const pattern_t &pattern, match_t &match, judge_t judge) const;
    refusal_t grow_epilogue(const pattern_t &pattern, match_t &match, judge_t judge) const;
    indices_t siblings_of(int node) const;
    refusal_t grow_siblings(const pattern_t &pattern, match_t &match, judge_t judge) const;
    refusal_t grow_region(const pattern_t &pattern, match_t &match, judge_t judge) const;
    indices_t grow(const pattern_t &pattern, match_t &match,
                   function_ref_t<refusal_t(const match_t &)> objection) const;
    bool is_private_dequantizer(int node) const;
    bool serves_another_product(int node) const;
    bool may_join(int node, const match_t &match, kinds_t kinds) const;
    void report(const pattern_t &pattern, int root, int node, const std::string &reason) const;

    const graph_t &graph_;
    groups_t &groups_;
    scope_t scope_;
    std::vector<bool> available_;     ///< By node: whether a match may still take it.
    std::vector<refusal_t> refusals_; ///< By node: why the last pattern rooted there missed.
    bool verbose_;
};

/// Merges the groups of each match in a whole graph, whatever its shapes. Then it puts each op that
/// only moves elements with the neighbours whose strides can absorb it. Only groups of `supported`
/// ops are touched. Returns the name of each match's pattern at its first node, and null elsewhere.
std::vector<const char *> find_fusions(const graph_t &graph, groups_t &groups,
                                       const std::vector<bool> &supported);

} // namespace graft
