#include "bench/report.hpp"

#include <cstdio>

#include <omp.h>
#include <unistd.h>

#include "base/containers.hpp"
#include "base/failure.hpp"
#include "bench/share.hpp"
#include "bench/table.hpp"
#include "bench/timing.hpp"
#include "graph/names.hpp"

namespace graft::bench {
namespace {

using harness::json_t;

struct outcome_t {
    measurement_t graft, stock; ///< Of the first round, but with the times of all.
    double ratio = 0;           ///< Zero if stock did not run.
    measurement_t rival;
    double rival_ratio = 0;
    limits_t limits; ///< As read between the rounds.

    bool is_accurate() const { return graft.error <= graft.tolerance; }
};

/// Overwrites one line of a terminal, and writes nothing to anything else.
void show_progress(const std::string &line) {
    if (isatty(STDERR_FILENO) != 0) std::fprintf(stderr, "\r\033[K%.78s", line.c_str());
}

bool has_failed(const std::vector<measurement_t> &rounds) {
    return !rounds.empty() && !rounds.back().problem.empty();
}

/// The median of the rounds' medians, and the fastest run of any round.
template <class Select>
void pool_times(work_t &pooled, const std::vector<measurement_t> &rounds, const Select &work_in) {
    std::vector<double> medians;
    for (const measurement_t &round : rounds) {
        const work_t &work = work_in(round);
        medians.push_back(work.seconds);
        pooled.fastest_seconds = std::min(pooled.fastest_seconds, work.fastest_seconds);
    }
    pooled.seconds = median(medians);
}

measurement_t pool(const std::vector<measurement_t> &rounds) {
    if (rounds.empty()) return {};
    if (has_failed(rounds)) return rounds.back();
    measurement_t result = rounds[0];
    pool_times(result.whole, rounds, [](const measurement_t &round) { return round.whole; });
    for (size_t i = 0; i < result.partitions.size(); ++i)
        pool_times(result.partitions[i], rounds,
                   [i](const measurement_t &round) { return round.partitions.at(i); });
    return result;
}

/// Zero unless the other side ran every round.
double median_speed_up(const std::vector<measurement_t> &graft,
                       const std::vector<measurement_t> &other) {
    if (other.size() != graft.size() || has_failed(other)) return 0;
    std::vector<double> ratios(graft.size());
    for (size_t round = 0; round < graft.size(); ++round)
        ratios[round] = other[round].whole.seconds / graft[round].whole.seconds;
    return median(ratios);
}

demand_t whole_demand(const target_t &target, const work_t &whole) {
    if (!target.states_limit) return demand_of(whole, whole.bytes);
    return target.limit ? demand_on(*target.limit, whole) : demand_t();
}

void measure_needed_limits(const target_t &target, const measurement_t &graft, limits_t &limits) {
    demand_t needed = whole_demand(target, graft.whole);
    for (const work_t &partition : graft.partitions)
        needed.merge(demand_of(partition, graft.whole.bytes));
    for (const auto &[limit, amount] : needed)
        limits.measure(limit);
}

/// The sides and the limits take turns, so that a slow spell of the machine falls on all of them.
outcome_t compare(const comparison_t &comparison, int rounds, const std::string &place = {}) {
    job_t job = comparison.job;
    const auto take_turn = [&](std::vector<measurement_t> &turns, const std::string &file,
                               const harness::settings_t &side) {
        if (file.empty() || has_failed(turns)) return;
        job.file = file;
        turns.push_back(measure_in_child(job, side));
        job.check = false; // Only Graft's first turn is checked.
    };
    outcome_t outcome;
    std::vector<measurement_t> graft, stock, rival;
    for (int round = 1; round <= rounds; ++round) {
        show_progress(
            text(place, "round ", round, " of ", rounds, ' ', printable(comparison.name)));
        take_turn(graft, comparison.job.file, comparison.side);
        if (has_failed(graft)) break;
        measure_needed_limits(comparison.target, graft.back(), outcome.limits);
        take_turn(rival, comparison.rival_file, comparison.side);
        take_turn(stock, comparison.baseline_file, comparison.baseline_side);
    }
    show_progress("");
    outcome.graft = pool(graft);
    outcome.stock = pool(stock);
    outcome.rival = pool(rival);
    outcome.ratio = median_speed_up(graft, stock);
    outcome.rival_ratio = median_speed_up(graft, rival);
    return outcome;
}

json_t positive_or_null(double figure) {
    return figure > 0 ? json_t(figure) : json_t();
}

json_t describe_times(const work_t &work, double stock_seconds) {
    return {{"stock_ms", positive_or_null(stock_seconds * 1e3)},
            {"graft_ms", work.seconds * 1e3},
            {"graft_fastest_ms", work.fastest_seconds * 1e3},
            {"ratio", positive_or_null(stock_seconds / work.seconds)}};
}

std::string limit_title(limit_t limit) {
    if (limit == limit_t::bandwidth) return "bandwidth";
    return text(limit == limit_t::f32 ? "FMA" : limit_name(limit), " peak");
}

json_t describe_share(const work_t &work, const demand_t &demand, const limits_t &limits) {
    json_t entry = {{"limit", nullptr}, {"share_of_limit", nullptr}};
    if (demand.empty()) {
        if (work.products.allows_winograd) entry["limit_note"] = "Winograd may skip products";
        return entry;
    }
    const share_t share = share_of(demand, limits, work.fastest_seconds);
    if (share.value <= 1)
        return {{"limit", limit_title(share.limit)}, {"share_of_limit", share.value}};

    const double reading = limits.rates().at(share.limit);
    const char *cause = share.limit == limit_t::bandwidth
                            ? "data stays in the cache"
                            : "products are skipped, or the reading was disturbed";
    entry["limit_note"] = text(rate_text(share.limit, share.value * reading), " is past the ",
                               limit_title(share.limit), ": ", cause);
    return entry;
}

/// The row's targets, and under "missed" the keys of those that it does not meet.
json_t describe_targets(const target_t &target, const outcome_t &outcome) {
    json_t entry = {{"missed", json_t::array()}};
    const auto add = [&](const char *key, const json_t &value, bool is_met) {
        entry[key] = value;
        if (!is_met) entry["missed"].push_back(key);
    };
    const work_t &whole = outcome.graft.whole;
    // A speed-up asks for nothing where stock cannot run the graph.
    if (target.speed_up > 0)
        add("target", target.speed_up, outcome.ratio == 0 || outcome.ratio >= target.speed_up);
    if (target.share > 0) {
        const demand_t demand = whole_demand(target, whole);
        const share_t share = share_of(demand, outcome.limits, whole.fastest_seconds);
        add("share_target", target.share, share.value >= target.share);
    }
    if (!target.faster_than.empty()) {
        const json_t rival = {{"name", target.faster_than},
                              {"graft_ms", positive_or_null(outcome.rival.whole.seconds * 1e3)},
                              {"ratio", positive_or_null(outcome.rival_ratio)}};
        add("faster_than", rival, outcome.rival_ratio > 1);
    }
    return entry;
}

/// A partition of Graft's is made of whole ones of stock's.
double stock_seconds_for(const work_t &partition, const measurement_t &stock) {
    double seconds = 0;
    for (const work_t &part : stock.partitions)
        if (contains(partition.ops, part.ops[0])) seconds += part.seconds;
    return seconds;
}

json_t describe(const comparison_t &comparison, const outcome_t &outcome) {
    const measurement_t &graft = outcome.graft;
    const measurement_t &stock = outcome.stock;
    json_t row = {{"name", comparison.name},
                  {"mode", comparison.job.mode.empty() ? "file" : comparison.job.mode}};
    if (!graft.problem.empty()) {
        row["problem"] = graft.problem;
        return row;
    }
    row.update(describe_times(graft.whole, stock.whole.seconds));
    row["ratio"] = positive_or_null(outcome.ratio);
    if (!stock.problem.empty()) row["stock_problem"] = stock.problem;
    const demand_t demand = whole_demand(comparison.target, graft.whole);
    row.update(describe_share(graft.whole, demand, outcome.limits));
    row.update(describe_targets(comparison.target, outcome));
    if (graft.error >= 0)
        row.update({{"error", graft.error}, {"is_accurate", outcome.is_accurate()}});

    const bool is_same_graph = comparison.baseline_file == comparison.job.file;
    for (const work_t &partition : graft.partitions) {
        json_t entry = {{"name", partition.kinds}, {"ops", partition.ops}};
        const double stock_seconds = is_same_graph ? stock_seconds_for(partition, stock) : 0;
        entry.update(describe_times(partition, stock_seconds));
        entry.update(
            describe_share(partition, demand_of(partition, graft.whole.bytes), outcome.limits));
        row["partitions"].push_back(entry);
    }
    return row;
}

void print_json(const json_t &rows, limits_t limits) {
    // These two are in every report.
    for (const limit_t limit : {limit_t::f32, limit_t::bandwidth})
        if (!limits.rates().contains(limit)) limits.measure(limit);
    json_t report = {{"threads", omp_get_max_threads()},
                     {"simd_target", simd_target()},
                     {"peak_gflops", limits.rates().at(limit_t::f32) / 1e9},
                     {"bandwidth_gb_per_s", limits.rates().at(limit_t::bandwidth) / 1e9}};
    for (const auto &[limit, rate] : limits.rates())
        report["limits"][limit_name(limit)] = rate / 1e9;
    report["graphs"] = rows;
    std::puts(harness::json_text(report, 2).c_str());
}

} // namespace

int print_report(const std::vector<comparison_t> &comparisons, const report_options_t &options) {
    if (!options.as_json) print_headings(options.baseline, options.side);
    json_t rows = json_t::array();
    limits_t limits;
    bool is_any_wrong = false;
    bool has_any_failed = false;
    for (const comparison_t &comparison : comparisons) {
        std::fflush(stdout);
        const std::string place = text('[', rows.size() + 1, '/', comparisons.size(), "] ");
        const outcome_t outcome = compare(comparison, options.rounds, place);
        rows.push_back(describe(comparison, outcome));
        if (!options.as_json) print_row(rows.back());
        limits.merge(outcome.limits);
        is_any_wrong |= !outcome.is_accurate();
        has_any_failed |= !outcome.graft.problem.empty();
    }
    options.as_json ? print_json(rows, limits) : print_limits(limits);
    if (is_any_wrong) return 1;
    return has_any_failed ? 2 : 0;
}

int print_demo(const job_t &job) {
    std::printf(
        "A gated MLP (128 tokens, width 2048, hidden 5632, f32): one program, run as it is\n"
        "and with libgraft.so preloaded.\n\n");
    std::fflush(stdout);
    const target_t no_limit = {.states_limit = true};
    const outcome_t outcome =
        compare({.job = job, .baseline_file = job.file, .target = no_limit}, 3);
    const measurement_t &graft = outcome.graft;
    const measurement_t &stock = outcome.stock;
    if (!graft.problem.empty() || !stock.problem.empty()) {
        std::printf("It failed: %s%s\n", graft.problem.c_str(), stock.problem.c_str());
        return 2;
    }
    std::printf("stock  %7.2f ms  partitions: %s\n", stock.whole.seconds * 1e3,
                stock.whole.kinds.c_str());
    std::printf("Graft  %7.2f ms  partitions: %s\n\n", graft.whole.seconds * 1e3,
                graft.whole.kinds.c_str());
    std::printf("speed-up        %.2fx\n", outcome.ratio);
    std::printf("largest error   %.1e of the largest value, against float64 (limit %.0e)\n",
                graft.error, graft.tolerance);
    std::printf("constant cache  %llu hits\n", static_cast<unsigned long long>(graft.cache_hits));
    return outcome.is_accurate() ? 0 : 1;
}

} // namespace graft::bench
