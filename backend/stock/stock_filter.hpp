// Asks stock what it makes of ops and graphs.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.hpp"

namespace graft {

/// The op with its defaults. Fails with the status that stock's `add_op` gives, unless it fits its
/// kind's schema there, or is one of those that only Graft's table has.
std::shared_ptr<const op_t> admit(const op_t &op, dnnl_engine_kind_t engine_kind);

/// One of stock's partitions.
struct stock_unit_t {
    indices_t nodes;                              ///< In stock's order.
    std::shared_ptr<dnnl_graph_partition> handle; ///< Null if stock does not support it.

    /// The values that it reads from outside, once per use.
    indices_t inputs(const graph_t &graph) const;
    /// The values that it makes and others need.
    indices_t outputs(const graph_t &graph) const;
};

/// In dependency order, and in time linear in the size of the graph.
std::vector<stock_unit_t> filter_with_stock(const graph_t &graph, bool fuse);

} // namespace graft
