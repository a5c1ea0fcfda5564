// Prints the results of benchmarks as a table.
#pragma once

#include "bench/limits.hpp"
#include "harness/jobs.hpp"

namespace graft::bench {

/// The arguments name the two sides.
void print_headings(const char *baseline, const char *side);
/// One of the "graphs" of the JSON report, and its partitions if it has several.
void print_row(const harness::json_t &row);
void print_limits(const limits_t &limits);

} // namespace graft::bench
