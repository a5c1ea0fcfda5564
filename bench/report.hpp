// Graft beside stock.
#pragma once

#include <vector>

#include "bench/measure.hpp"

namespace graft::bench {

struct comparison_t {
    std::string name;
    job_t job;
    std::string baseline_file; ///< What stock runs.
    double target = 0;         ///< Zero if there is none.
};

/// Prints a line for each. False if a result is wrong, or a graph that Graft took fails.
bool print_table(const std::vector<comparison_t> &comparisons, int rounds);

bool print_demo(const job_t &job);

} // namespace graft::bench
