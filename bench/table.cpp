#include "bench/table.hpp"

#include <array>
#include <cstdio>

#include <omp.h>

#include "base/failure.hpp"
#include "graph/names.hpp"

namespace graft::bench {
namespace {

using harness::json_t;

constexpr const char *columns = "%-30s %-8s %9s %9s %6s %-11s %-18s %-11s %s\n";

/// A dash if the entry lacks the figure.
std::string figure(const json_t &entry, const char *key, const char *format, double factor = 1) {
    if (!entry.contains(key) || entry[key].is_null()) return "-";
    std::array<char, 32> digits{};
    std::snprintf(digits.data(), digits.size(), format, factor * entry[key].get<double>());
    return digits.data();
}

std::string target_text(const json_t &row, const char *key, const char *format, double factor = 1) {
    if (!row.contains(key)) return "";
    const json_t &missed = row["missed"];
    const bool is_missed = std::ranges::find(missed, key) != missed.end();
    return figure(row, key, format, factor) + (is_missed ? " missed" : "");
}

std::string share_text(const json_t &entry) {
    if (entry["limit"].is_null()) return "no limit applies";
    return text(figure(entry, "share_of_limit", "%3.0f", 100), "% of ", entry.value("limit", ""));
}

std::string notes_on(const json_t &row) {
    std::string notes = row.contains("error") ? figure(row, "error", "%.1e") : "";
    if (!row.value("is_accurate", true)) notes += " WRONG";
    if (row.contains("limit_note")) notes += text(" (", row.value("limit_note", ""), ')');
    if (row.contains("faster_than")) {
        const json_t &rival = row["faster_than"];
        const bool is_faster = rival["ratio"] > 1;
        notes += text(" (", figure(rival, "ratio", "%.2f"), " times as fast as ",
                      rival.value("name", ""), is_faster ? ")" : ", missed)");
    }
    if (row.contains("stock_problem"))
        notes += text(" (stock cannot run it: ", row.value("stock_problem", ""), ')');
    return printable(notes);
}

void print_line(const json_t &entry, const std::string &name) {
    std::printf(columns, name.c_str(), entry.value("mode", "").c_str(),
                figure(entry, "stock_ms", "%.4g").c_str(),
                figure(entry, "graft_ms", "%.4g").c_str(), figure(entry, "ratio", "%.2f").c_str(),
                target_text(entry, "target", "%.3g").c_str(), share_text(entry).c_str(),
                target_text(entry, "share_target", "%.0f%%", 100).c_str(), notes_on(entry).c_str());
}

} // namespace

void print_headings(const char *baseline, const char *side) {
    std::printf(columns, "graph", "mode", text(baseline, " ms").c_str(), text(side, " ms").c_str(),
                "ratio", "target", "share of limit", "target", "error");
}

void print_row(const json_t &row) {
    const std::string name = printable(row.value("name", ""));
    if (row.contains("problem")) {
        std::printf("%-30s does not run: %s\n", name.c_str(),
                    printable(row.value("problem", "")).c_str());
        return;
    }
    print_line(row, name);
    const json_t partitions = row.value("partitions", json_t::array());
    if (partitions.size() < 2) return;
    for (const json_t &partition : partitions) {
        const std::string kinds = partition.value("name", "");
        print_line(partition, "  " + (kinds.size() > 28 ? kinds.substr(0, 25) + "..." : kinds));
    }
}

void print_limits(const limits_t &limits) {
    std::printf("\n%d threads, %s", omp_get_max_threads(), simd_target());
    for (const auto &[limit, rate] : limits.rates())
        std::printf(", %s %s", limit_name(limit), rate_text(limit, rate).c_str());
    std::printf("\n");
}

} // namespace graft::bench
