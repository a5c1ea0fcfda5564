// Who runs what: Graft's kernels, or stock's.
#pragma once

#include "backend/stock/cpu.hpp"
#include "graph/match.hpp"

namespace graft {

struct route_t {
    enum class way_t : uint8_t {
        graft,       ///< Graft has a kernel for every op.
        mixed,       ///< The partition is Graft's, and stock runs the ops that Graft lacks.
        stock_first, ///< Stock is faster. Graft takes over where stock fails, or is not trusted.
        stock,       ///< Graft cannot help.
    };

    way_t way = way_t::graft;
    int node = no_node; ///< The op because of which the way is not `graft`.
    refusal_t reason = nullptr;
};

/// For the ops of one of stock's partitions. Graft's kernel is the default. Stock gets the ops that
/// Graft lacks, and the dense products that it runs faster on AMX. It gets no attention, compressed
/// weights, BatchNorm or pooling that Graft can run.
route_t route_of(const cpu_t &cpu, const graph_t &graph, const indices_t &nodes);

} // namespace graft
