// Groups that the largest partitions merge, because their kernels then have less to do.
#pragma once

#include "patterns/groups.hpp"

namespace graft {

/// Among the given groups, merges those that are each one MatMul of the same source, as the
/// queries, keys and values of attention are. One kernel can then run them all. Under fpmath `any`,
/// a norm or the like also joins the quantized products that read it, and then stores its result
/// rounded.
void join_around_products(const graph_t &graph, groups_t &groups, std::span<const int> among);

} // namespace graft
