#include "bench/targets.hpp"

#include <charconv>
#include <cmath>
#include <fstream>
#include <iterator>

#include "base/failure.hpp"

namespace graft::bench {
namespace {

constexpr std::string_view nothing = "-";

double parse_figure(const std::string &field) {
    if (field == nothing) return 0;
    double figure = 0;
    const char *end = field.data() + field.size();
    const std::from_chars_result parsed = std::from_chars(field.data(), end, figure);
    require(parsed.ec == std::errc() && parsed.ptr == end && std::isfinite(figure) && figure >= 0,
            '"', field, "\" is neither a figure such as 0.85 nor -");
    return figure;
}

target_row_t parse_row(const std::vector<std::string> &fields) {
    require(fields.size() >= 4 && fields.size() <= 6,
            "a row needs a workload, a mode, a limit, a share and a speed-up");
    target_row_t row{.workload = fields[0], .mode = fields[1], .stock_workload = fields[0]};
    require(row.mode == "strict" || row.mode == "no-cache" || row.mode == "any", "the mode \"",
            row.mode, "\" is not strict, no-cache or any");
    target_t &target = row.target;
    if (fields.size() == 4) {
        row.stock_workload = fields[2];
        target.speed_up = parse_figure(fields[3]);
        return row;
    }
    target.states_limit = true;
    target.limit = limit_named(fields[2]);
    require(target.limit || fields[2] == nothing, "the limit \"", fields[2],
            "\" is not f32, bf16, int8, int4, bandwidth or -");
    target.share = parse_figure(fields[3]);
    require(target.share == 0 || target.limit, "a share needs a limit");
    require(target.share <= 1, "a share is at most 1");
    target.speed_up = parse_figure(fields[4]);
    if (fields.size() == 6 && fields[5] != nothing) target.faster_than = fields[5];
    return row;
}

} // namespace

std::vector<target_row_t> read_targets(const std::filesystem::path &path) {
    std::ifstream table(path);
    require(table.is_open(), "cannot open ", path.string());
    std::string line;
    std::getline(table, line); // The headings.

    std::vector<target_row_t> rows;
    for (int number = 2; std::getline(table, line); ++number) {
        std::istringstream words(line);
        const std::vector<std::string> fields(std::istream_iterator<std::string>(words), {});
        try {
            if (!fields.empty()) rows.push_back(parse_row(fields));
        } catch (const failure_t &failure) {
            fail(failure.status(), path.string(), ", line ", number, ": ", failure.what());
        }
    }
    return rows;
}

} // namespace graft::bench
