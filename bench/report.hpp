// Graft beside stock.
#pragma once

#include "bench/measure.hpp"
#include "bench/targets.hpp"

namespace graft::bench {

struct comparison_t {
    std::string name;
    job_t job;
    std::string baseline_file; ///< Empty to time Graft alone.
    target_t target;
    std::string rival_file; ///< Of `target.faster_than`.
    harness::settings_t side = harness::on_graft(), baseline_side = harness::on_stock();
};

struct report_options_t {
    int rounds = 3;
    bool as_json = false;
    const char *baseline = "stock", *side = "Graft"; ///< Headings.
};

/// Returns 1 if a result is wrong, else 2 if a graph does not run, else 0.
int print_report(const std::vector<comparison_t> &comparisons, const report_options_t &options);
int print_demo(const job_t &job);

} // namespace graft::bench
