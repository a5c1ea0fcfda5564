// Which ops Graft has a kernel for.
#pragma once

#include "graph/match.hpp"

namespace graft {

/// What is known of a value when the question is asked. The rank may be -1.
struct value_facts_t {
    data_type_t type;
    int64_t rank;
};

/// Whether Graft knows the shapes that the op yields, even if it has no kernel for it.
bool is_known_kind(const graph_t &graph, int node);

/// Null if some pattern can run the op on its own.
refusal_t why_unsupported(const graph_t &graph, int index,
                          function_ref_t<value_facts_t(int value)> facts_of);

/// Likewise, by the types and ranks that the graph declares.
refusal_t why_unsupported_as_declared(const graph_t &graph, int node);

} // namespace graft
