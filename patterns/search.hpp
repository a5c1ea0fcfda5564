// Finds the ways in which a formula fits the ops that compute a value.
#pragma once

#include "graph/match.hpp"
#include "patterns/formula.hpp"

namespace graft {

/// Why a pattern did not apply, at the op where it came nearest.
struct miss_t {
    int node = no_node;
    refusal_t reason = nullptr;
    kinds_t expected;    ///< Set if the op is not of the kind that the formula has there.
    size_t progress = 0; ///< Ranks the misses: the greater, the nearer.
};

/// Offers `accept` each fit among the `available` ops, until it returns null. A fit keeps all its
/// values but the root's to itself. Returns the nearest miss if none was accepted.
std::optional<miss_t> search(const graph_t &graph, const std::vector<bool> &available,
                             const formula_t &formula, int root,
                             function_ref_t<refusal_t(const match_t &)> accept);

} // namespace graft
