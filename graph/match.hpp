// What a pattern found, as its kernel receives it.
#pragma once

#include <string_view>
#include <utility>

#include "graph/graph.hpp"

namespace graft {

/// Why a pattern or a kernel does not apply: a static string, or null if it does.
using refusal_t = const char *;

struct match_t {
    indices_t nodes; ///< In dependency order.
    small_vector_t<std::pair<std::string_view, int>> captures;

    /// The value captured under the name, or -1. An op is captured as its first output.
    int value(std::string_view name) const {
        for (const auto &[candidate, captured] : captures)
            if (candidate == name) return captured;
        return -1;
    }

    bool has(int node) const { return contains(nodes, node); }
};

} // namespace graft
