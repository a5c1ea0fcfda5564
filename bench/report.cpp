#include "bench/report.hpp"

#include <cstdio>

#include <omp.h>
#include <unistd.h>

#include "base/containers.hpp"
#include "base/failure.hpp"
#include "bench/limits.hpp"
#include "bench/timing.hpp"
#include "graph/names.hpp"

namespace graft::bench {
namespace {

using harness::json_t;

struct outcome_t {
    measurement_t graft, stock; ///< Of the first round, but with the median times.
    double ratio = 0;

    bool is_accurate() const { return graft.error <= graft.tolerance; }
};

/// Overwrites one line of a terminal, and writes nothing to anything else.
void show_progress(const std::string &line) {
    if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "\r\033[K%.78s", line.c_str());
}

measurement_t with_median_times(const std::vector<measurement_t> &rounds) {
    const auto median_of = [&](const auto &seconds_in) {
        std::vector<double> times(rounds.size());
        std::ranges::transform(rounds, times.begin(), seconds_in);
        return median(times);
    };
    if (const auto failed = std::ranges::find_if(
            rounds, [](const measurement_t &each) { return !each.problem.empty(); });
        failed != rounds.end())
        return *failed;
    measurement_t result = rounds[0];
    result.whole.seconds = median_of([](const measurement_t &each) { return each.whole.seconds; });
    for (size_t i = 0; i < result.partitions.size(); ++i)
        result.partitions[i].seconds =
            median_of([&](const measurement_t &each) { return each.partitions.at(i).seconds; });
    return result;
}

/// The two sides take turns, so that a slow spell of the machine falls on both.
outcome_t compare(const comparison_t &comparison, int rounds, const std::string &place = {}) {
    job_t job = comparison.job, baseline = job;
    baseline.file = comparison.baseline_file;
    baseline.check = false;
    std::vector<measurement_t> graft, stock;
    std::vector<double> ratios;
    for (int round = 0; round < rounds; ++round, job.check = false) {
        show_progress(
            text(place, "round ", round + 1, " of ", rounds, ' ', printable(comparison.name)));
        if (!graft.emplace_back(measure_in_child(job, comparison.side)).problem.empty()) break;
        stock.push_back(measure_in_child(baseline, comparison.baseline_side));
        ratios.push_back(stock.back().whole.seconds / graft.back().whole.seconds);
    }
    show_progress("");
    if (ratios.size() < graft.size()) return {graft.back()};
    return {with_median_times(graft), with_median_times(stock), median(ratios)};
}

json_t describe(const work_t &work, double stock_seconds, const limits_t &limits) {
    const double compute = work.flops / limits.flops, memory = work.bytes / limits.bytes;
    return {{"stock_ms", stock_seconds > 0 ? json_t(stock_seconds * 1e3) : json_t()},
            {"graft_ms", work.seconds * 1e3},
            {"ratio", stock_seconds > 0 ? json_t(stock_seconds / work.seconds) : json_t()},
            {"limit", compute > memory ? "FMA peak" : "bandwidth"},
            {"share_of_limit", std::max(compute, memory) / work.seconds}};
}

json_t describe(const comparison_t &comparison, const outcome_t &outcome, const limits_t &limits) {
    const auto &[graft, stock, ratio] = outcome;
    json_t row = {{"name", comparison.name},
                  {"mode", comparison.job.mode.empty() ? "file" : comparison.job.mode}};
    if (!graft.problem.empty()) {
        row["problem"] = graft.problem;
        return row;
    }
    row.update(describe(graft.whole, stock.whole.seconds, limits));
    stock.problem.empty() ? row["ratio"] = ratio : row["stock_problem"] = stock.problem;
    if (comparison.target > 0) row["target"] = comparison.target;
    if (graft.error >= 0)
        row.update({{"error", graft.error}, {"is_accurate", outcome.is_accurate()}});
    for (const work_t &partition : graft.partitions) {
        // A partition of Graft's is made of whole ones of stock's.
        double seconds = 0;
        for (const work_t &part : stock.partitions)
            if (comparison.baseline_file == comparison.job.file &&
                contains(partition.ops, part.ops[0]))
                seconds += part.seconds;
        json_t &entry = row["partitions"].emplace_back(
            json_t{{"name", partition.kinds}, {"ops", partition.ops}});
        entry.update(describe(partition, seconds, limits));
    }
    return row;
}

constexpr const char *columns = "%-30s %-8s %10s %10s %7s %7s %-6s %-18s %s\n";

void print_row(const json_t &row, const std::string &name) {
    const auto number = [&](const char *key, const char *format, double factor = 1) -> std::string {
        if (!row.contains(key) || row[key].is_null()) return "-";
        std::array<char, 32> digits{};
        std::snprintf(digits.data(), digits.size(), format, factor * row[key].get<double>());
        return digits.data();
    };
    if (row.contains("problem")) {
        std::printf("%-30s does not run: %s\n", name.c_str(),
                    printable(row.value("problem", "")).c_str());
        return;
    }
    const std::string note =
        text(row.contains("error") ? number("error", "%.1e") : "",
             row.value("is_accurate", true) ? "" : " WRONG",
             row.contains("stock_problem") ? " stock: " + printable(row.value("stock_problem", ""))
                                           : "");
    std::printf(
        columns, name.c_str(), row.value("mode", "").c_str(), number("stock_ms", "%.4g").c_str(),
        number("graft_ms", "%.4g").c_str(), number("ratio", "%.2f").c_str(),
        row.contains("target") ? number("target", "%.3g").c_str() : "",
        row.contains("target") && row["ratio"] < row["target"] ? "missed" : "",
        text(number("share_of_limit", "%4.0f", 100), "% of ", row.value("limit", "")).c_str(),
        note.c_str());
    const json_t partitions = row.value("partitions", json_t::array());
    for (const json_t &partition : partitions) {
        const std::string kinds = partition.value("name", "");
        if (partitions.size() > 1)
            print_row(partition, "  " + (kinds.size() > 28 ? kinds.substr(0, 25) + "..." : kinds));
    }
}

} // namespace

int print_report(const std::vector<comparison_t> &comparisons, const report_options_t &options) {
    show_progress("measuring the machine's limits");
    const limits_t limits = measure_limits();
    show_progress("");
    json_t report = {{"threads", omp_get_max_threads()},
                     {"simd_target", limits.simd_target},
                     {"peak_gflops", limits.flops / 1e9},
                     {"bandwidth_gb_per_s", limits.bytes / 1e9},
                     {"graphs", json_t::array()}};
    if (!options.as_json) {
        std::printf("%d threads, %s: FMA peak %.0f GFLOP/s, read bandwidth %.1f GB/s\n\n",
                    omp_get_max_threads(), limits.simd_target, limits.flops / 1e9,
                    limits.bytes / 1e9);
        std::printf(columns, "graph", "mode", text(options.baseline, " ms").c_str(),
                    text(options.side, " ms").c_str(), "ratio", "target", "", "share of limit",
                    "error");
    }
    bool is_wrong = false, has_failed = false;
    for (size_t done = 0; const comparison_t &comparison : comparisons) {
        std::fflush(stdout);
        const outcome_t outcome =
            compare(comparison, options.rounds, text('[', ++done, '/', comparisons.size(), "] "));
        const json_t &row = report["graphs"].emplace_back(describe(comparison, outcome, limits));
        if (!options.as_json) print_row(row, printable(comparison.name));
        is_wrong |= !outcome.is_accurate();
        has_failed |= !outcome.graft.problem.empty();
    }
    if (options.as_json) std::puts(harness::json_text(report, 2).c_str());
    return is_wrong ? 1 : has_failed ? 2 : 0;
}

int print_demo(const job_t &job) {
    std::printf(
        "A gated MLP (128 tokens, width 2048, hidden 5632, f32): one program, run as it is\n"
        "and with libgraft.so preloaded.\n\n");
    std::fflush(stdout);
    const outcome_t outcome = compare({.job = job, .baseline_file = job.file}, 3);
    const auto &[graft, stock, ratio] = outcome;
    if (!graft.problem.empty() || !stock.problem.empty()) {
        std::printf("It failed: %s%s\n", graft.problem.c_str(), stock.problem.c_str());
        return 2;
    }
    std::printf("stock  %7.2f ms  partitions: %s\n", stock.whole.seconds * 1e3,
                stock.whole.kinds.c_str());
    std::printf("Graft  %7.2f ms  partitions: %s\n\n", graft.whole.seconds * 1e3,
                graft.whole.kinds.c_str());
    std::printf("speed-up        %.2fx\n", ratio);
    std::printf("largest error   %.1e of the largest value, against float64 (limit %.0e)\n",
                graft.error, graft.tolerance);
    std::printf("constant cache  %llu hits\n", static_cast<unsigned long long>(graft.cache_hits));
    return outcome.is_accurate() ? 0 : 1;
}

} // namespace graft::bench
