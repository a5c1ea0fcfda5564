// Times one graph in one process.
#pragma once

#include <cstdint>
#include <string>

namespace graft::bench {

struct job_t {
    std::string file;
    std::string mode = "strict"; ///< Or "no-cache", or "any".
    double seconds = 0.5;
    bool check = false; ///< Against the float64 reference.
};

inline constexpr const char *unsupported_ops = "it has unsupported ops";

struct measurement_t {
    std::string problem; ///< Empty if the graph ran.
    std::string partitions;
    double seconds = 0; ///< The median of the warm runs.
    double error = -1;  ///< Negative if not checked.
    double tolerance = 0;
    double flops = 0;
    double bytes = 0; ///< Of the graph's inputs and results.
    uint64_t cache_hits = 0;
};

/// Measures here, and writes the result for `measure_in_child` to read.
void measure_and_print(const job_t &job);

measurement_t measure_in_child(const job_t &job, bool with_graft);

} // namespace graft::bench
