// Products that stock accepts, and then gets wrong or never finishes compiling.
#pragma once

#include "backend/backend.hpp"
#include "graph/match.hpp"

namespace graft {

/// For a partition that goes to stock first: the fault that it might meet there, or null. Some
/// faults depend on shapes, and so are known only at compile. docs/patterns.md lists them.
refusal_t known_fault_of_stock(graph_t graph, const compile_request_t &request);

} // namespace graft
