// Graph dumps, with oneDNN's settings, file names and format. Graft writes them all, since stock
// sees only parts of a graph.
#pragma once

#include "backend/partitioner.hpp"

namespace graft {

/// Takes the bits of `dnnl_graph_dump_mode_t`.
void set_dump_mode(unsigned modes);

/// At filter.
void dump_graph(size_t id, const graph_t &graph);
/// When the partitions are fetched.
void dump_partitioning(size_t id, const graph_t &graph,
                       std::span<const std::shared_ptr<const partition_t>> partitions);
/// At compile, with the real shapes.
void dump_compiled(const partition_t &partition, const executable_t &executable);

/// At filter. Appends the backend of each partition to the file that `graft exec` has named.
void report_to_exec(std::span<const std::shared_ptr<const partition_t>> partitions);

} // namespace graft
