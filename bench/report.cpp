#include "bench/report.hpp"

#include <algorithm>
#include <cstdio>

#include <omp.h>

#include "bench/limits.hpp"

namespace graft::bench {
namespace {

struct outcome_t {
    measurement_t graft, stock; ///< Of the first round, but with the median time.
    double ratio = 0;

    bool is_accurate() const { return graft.error <= graft.tolerance; }
};

double median(std::vector<double> values) {
    std::ranges::sort(values);
    return values[values.size() / 2];
}

/// The two sides take turns, so that a slow spell of the machine falls on both.
outcome_t compare(const comparison_t &comparison, int rounds) {
    job_t job = comparison.job, baseline = job;
    baseline.file = comparison.baseline_file;
    baseline.check = false;
    outcome_t outcome;
    std::vector<double> graft_times, stock_times, ratios;
    for (int round = 0; round < rounds; ++round, job.check = false) {
        const measurement_t graft = measure_in_child(job, true);
        if (!graft.problem.empty()) return {graft};
        const measurement_t stock = measure_in_child(baseline, false);
        if (round == 0) outcome = {graft, stock};
        graft_times.push_back(graft.seconds);
        stock_times.push_back(stock.seconds);
        ratios.push_back(stock.seconds / graft.seconds);
    }
    outcome.graft.seconds = median(graft_times);
    outcome.stock.seconds = median(stock_times);
    outcome.ratio = median(ratios);
    return outcome;
}

} // namespace

bool print_table(const std::vector<comparison_t> &comparisons, int rounds) {
    const limits_t limits = measure_limits();
    std::printf("%d threads, %s: FMA peak %.0f GFLOP/s, read bandwidth %.1f GB/s\n\n",
                omp_get_max_threads(), limits.simd_target, limits.flops / 1e9, limits.bytes / 1e9);
    std::printf("%-30s %-8s %10s %10s %7s %7s %-6s %-18s %s\n", "workload", "mode", "stock ms",
                "Graft ms", "ratio", "target", "", "share of limit", "error");
    bool is_right = true;
    for (const comparison_t &comparison : comparisons) {
        std::printf("%-30s %-8s ", comparison.name.c_str(), comparison.job.mode.c_str());
        std::fflush(stdout);
        const outcome_t outcome = compare(comparison, rounds);
        const auto &[graft, stock, ratio] = outcome;
        if (!graft.problem.empty()) {
            std::printf("not run by Graft alone: %s\n", graft.problem.c_str());
            is_right &= graft.problem == unsupported_ops;
            continue;
        }
        const double compute = graft.flops / limits.flops, memory = graft.bytes / limits.bytes;
        std::printf("%10.4g %10.4g %7.2f %7.3g %-6s %4.0f%% of %-9s ", stock.seconds * 1e3,
                    graft.seconds * 1e3, ratio, comparison.target,
                    ratio < comparison.target ? "missed" : "",
                    100 * std::max(compute, memory) / graft.seconds,
                    compute > memory ? "FMA peak" : "bandwidth");
        if (graft.error >= 0)
            std::printf("%.1e%s", graft.error, outcome.is_accurate() ? "" : " WRONG");
        std::printf("%s%s\n", stock.problem.empty() ? "" : " stock: ", stock.problem.c_str());
        is_right &= outcome.is_accurate();
    }
    return is_right;
}

bool print_demo(const job_t &job) {
    std::printf(
        "A gated MLP (128 tokens, width 2048, hidden 5632, f32): one program, run as it is\n"
        "and with libgraft.so preloaded.\n\n");
    std::fflush(stdout);
    const outcome_t outcome = compare({.job = job, .baseline_file = job.file}, 3);
    const auto &[graft, stock, ratio] = outcome;
    if (!graft.problem.empty() || !stock.problem.empty()) {
        std::printf("It failed: %s%s\n", graft.problem.c_str(), stock.problem.c_str());
        return false;
    }
    std::printf("stock  %7.2f ms  partitions: %s\n", stock.seconds * 1e3, stock.partitions.c_str());
    std::printf("Graft  %7.2f ms  partitions: %s\n\n", graft.seconds * 1e3,
                graft.partitions.c_str());
    std::printf("speed-up        %.2fx\n", ratio);
    std::printf("largest error   %.1e of the largest value, against float64 (limit %.0e)\n",
                graft.error, graft.tolerance);
    std::printf("constant cache  %llu hits\n", static_cast<unsigned long long>(graft.cache_hits));
    return outcome.is_accurate();
}

} // namespace graft::bench
