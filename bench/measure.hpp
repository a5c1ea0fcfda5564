// Times one graph in one process.
#pragma once

#include "bench/products.hpp"
#include "harness/jobs.hpp"

namespace graft::bench {

struct job_t {
    std::string file;
    std::vector<std::string> shapes;
    std::string mode; ///< "strict", "no-cache" or "any"; empty for the file's own fpmath, cached.
    double seconds = 0.5;
    bool check = false; ///< Against the float64 reference.
    bool by_partition = false;
    bool wants_largest = false; ///< Graft's own policy, on the side that has Graft.
};

struct work_t {
    std::vector<size_t> ops;
    std::string kinds;
    double seconds = 0; ///< The median of the warm runs.
    double fastest_seconds = 0;
    products_t products;
    double bytes = 0; ///< Of its inputs and results.
};

struct measurement_t {
    std::string problem; ///< Empty if the graph ran.
    work_t whole;
    std::vector<work_t> partitions;
    double error = -1; ///< Negative if not checked.
    double tolerance = 0;
    uint64_t cache_hits = 0;
};

measurement_t measure_in_child(const job_t &job, const harness::settings_t &side);
/// What that child does.
harness::json_t measure_job(const harness::json_t &request);

} // namespace graft::bench
