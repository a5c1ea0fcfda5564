// What a server sees as shapes and models change: memory, compile times and stale results.
#pragma once

#include "harness/jobs.hpp"

namespace graft::bench {

/// Runs each case in a process of its own, on stock and on Graft. The folder has the workloads.
void print_serving_table(const std::filesystem::path &folder);
/// What such a process does.
harness::json_t serving_job(const harness::json_t &request);

} // namespace graft::bench
