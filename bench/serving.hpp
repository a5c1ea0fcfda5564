// What a server sees as shapes and models change: memory, compile times and stale results.
#pragma once

#include <string>

namespace graft::bench {

/// Runs each case in a process of its own, on stock and on Graft.
void print_serving_table();

/// Runs one case here, and writes its figure for `print_serving_table` to read.
void measure_serving_case(const std::string &name);

} // namespace graft::bench
