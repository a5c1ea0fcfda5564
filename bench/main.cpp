// graft_bench: times graphs on stock oneDNN and on Graft. docs/benchmarks.md has the method.
#include <filesystem>
#include <fstream>
#include <iostream>

#include <CLI/CLI.hpp>

#include "base/failure.hpp"
#include "bench/report.hpp"
#include "bench/serving.hpp"

using namespace graft;
using namespace graft::bench;

namespace {

std::string workload_file(const std::string &name) {
    return text(GRAFT_WORKLOADS, '/', name, ".json");
}

/// A graph file, or the rows of targets.tsv whose workload begins with `wanted`.
void select(const std::string &wanted, const job_t &job, bool any_mode,
            std::vector<comparison_t> &selected) {
    if (wanted.ends_with(".json")) {
        comparison_t comparison{std::filesystem::path(wanted).stem(), job, wanted};
        comparison.job.file = wanted;
        selected.push_back(comparison);
        return;
    }
    const size_t before = selected.size();
    std::ifstream table(GRAFT_WORKLOADS "/targets.tsv");
    std::string header, baseline;
    std::getline(table, header);
    for (comparison_t row{.job = job};
         table >> row.name >> row.job.mode >> baseline >> row.target;) {
        row.job.file = workload_file(row.name);
        row.baseline_file = workload_file(baseline);
        if (row.name.starts_with(wanted) && (any_mode || row.job.mode == job.mode))
            selected.push_back(row);
    }
    require(selected.size() > before, "no workload in targets.tsv matches \"", wanted, '"');
}

int run(int argc, char **argv) {
    CLI::App app("Times graphs on stock oneDNN and on Graft.");
    std::vector<std::string> wanted = {""};
    job_t job{.check = true};
    int rounds = 3;
    app.add_option("workloads", wanted,
                   "Beginnings of workload names, such as linear/, or graph files");
    app.add_option("--mode", job.mode, "Only this mode")
        ->check(CLI::IsMember({"strict", "no-cache", "any"}));
    app.add_option("--rounds", rounds, "Turns for each side")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    app.add_option("--seconds", job.seconds, "Of timed runs in each turn")
        ->check(CLI::PositiveNumber)
        ->capture_default_str();
    app.add_flag("!--no-check", job.check, "Skip the comparison with the float64 reference");
    app.add_flag("--demo", "Run the gated MLP demonstration");
    app.add_flag("--child")->group("");
    const CLI::Option *serving_case = app.add_option("--serving-case")->group("");
    CLI11_PARSE(app, argc, argv);

    if (app.count("--child") > 0) {
        job.file = wanted.at(0);
        measure_and_print(job);
        return 0;
    }
    if (*serving_case) {
        measure_serving_case(serving_case->as<std::string>());
        return 0;
    }
    if (wanted[0] == "serving") {
        print_serving_table();
        return 0;
    }
    if (app.count("--demo") > 0) {
        job.file = workload_file("linear/gated_mlp_prefill");
        return print_demo(job) ? 0 : 1;
    }
    std::vector<comparison_t> selected;
    for (const std::string &name : wanted)
        select(name, job, app.count("--mode") == 0, selected);
    return print_table(selected, rounds) ? 0 : 1;
}

} // namespace

int main(int argc, char **argv) {
    try {
        return run(argc, argv);
    } catch (const std::exception &error) {
        std::cerr << "graft_bench: " << error.what() << '\n';
        return 2;
    }
}
