// Reads a table of speed targets. docs/benchmarks.md has the format.
#pragma once

#include <filesystem>
#include <vector>

#include "bench/limits.hpp"

namespace graft::bench {

struct target_t {
    /// Whether `limit` is the table's word. Otherwise the graph's types and size choose one.
    bool states_limit = false;
    std::optional<limit_t> limit;
    double share = 0;        ///< Of the limit. Zero asks for nothing.
    double speed_up = 0;     ///< Over stock. Zero asks for nothing.
    std::string faster_than; ///< Another workload, which Graft must take longer on, or empty.
};

struct target_row_t {
    std::string workload;
    std::string mode;
    std::string stock_workload;
    target_t target;
};

/// Fails with the number of a line that is not well formed.
std::vector<target_row_t> read_targets(const std::filesystem::path &path);

} // namespace graft::bench
