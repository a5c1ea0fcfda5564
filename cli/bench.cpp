// graft bench. docs/benchmarks.md has the method.
#include "base/failure.hpp"
#include "bench/report.hpp"
#include "bench/serving.hpp"
#include "cli/commands.hpp"
#include "harness/loading.hpp"

namespace graft::cli {
namespace {

using namespace bench;

struct bench_options_t {
    std::vector<std::string> wanted;
    std::filesystem::path workloads;
    std::string threadpool_libdnnl;
    job_t job{.check = true};
    report_options_t report;
    bool is_demo = false;
    bool times_stock = true;

    std::string workload(const std::string &name) const { return workloads / (name + ".json"); }
};

void select_files(const bench_options_t &options, const std::string &path,
                  std::vector<comparison_t> &selected) {
    for (const std::string &file : graph_files({path})) {
        harness::load_graph(file, options.job.shapes);
        comparison_t &row = selected.emplace_back(
            comparison_t{std::filesystem::path(file).stem(), options.job, file});
        row.job.file = file;
        row.job.by_partition = true;
        row.side = harness::on_graft(nullptr);
    }
}

/// The rows of targets.tsv whose workload begins with `wanted`.
void select_workloads(const bench_options_t &options, const std::string &wanted,
                      std::vector<comparison_t> &selected) {
    const size_t before = selected.size();
    for (const target_row_t &row : read_targets(options.workloads / "targets.tsv")) {
        const bool has_mode = options.job.mode.empty() || row.mode == options.job.mode;
        if (!row.workload.starts_with(wanted) || !has_mode) continue;
        comparison_t comparison{.name = row.workload,
                                .job = options.job,
                                .baseline_file = options.workload(row.stock_workload),
                                .target = row.target};
        comparison.job.file = options.workload(row.workload);
        comparison.job.mode = row.mode;
        if (!row.target.faster_than.empty())
            comparison.rival_file = options.workload(row.target.faster_than);
        selected.push_back(comparison);
    }
    require(selected.size() > before, "no workload in targets.tsv matches \"", wanted, '"');
}

int run(bench_options_t options) {
    const bool has_workloads = !options.workloads.empty(), wants_all = options.wanted.empty();
    require(has_workloads || !(wants_all || options.is_demo),
            "bench needs a graph file, or --workloads");
    if (options.is_demo) {
        options.job.file = options.workload("linear/gated_mlp_prefill");
        return print_demo(options.job);
    }
    const bool wants_serving = has_workloads && std::erase(options.wanted, "serving") > 0;
    require(!wants_serving || !options.report.as_json, "the serving table has no JSON form");

    std::vector<comparison_t> selected;
    if (wants_all) select_workloads(options, "", selected);
    for (const std::string &name : options.wanted) {
        const bool is_path = !has_workloads || name.ends_with(".json") ||
                             (std::filesystem::exists(name) && !exists(options.workloads / name));
        is_path ? select_files(options, name, selected) : select_workloads(options, name, selected);
    }
    if (!options.threadpool_libdnnl.empty()) {
        options.report.baseline = "OpenMP";
        options.report.side = "TBB";
        for (comparison_t &row : selected) {
            row.baseline_file = row.job.file;
            row.baseline_side = row.side;
            row.side["LD_PRELOAD"] += ':' + options.threadpool_libdnnl;
            // A thread pool may take a tenth longer than OpenMP, and has no other target.
            row.target.speed_up = 1 / 1.1;
            row.target.share = 0;
            row.target.faster_than.clear();
            row.rival_file.clear();
        }
    }
    if (!options.times_stock)
        for (comparison_t &row : selected)
            row.baseline_file.clear();
    const int status = selected.empty() ? fine : print_report(selected, options.report);
    if (wants_serving) print_serving_table(options.workloads);
    return status;
}

} // namespace

void add_bench(CLI::App &app, int &status) {
    const auto options = std::make_shared<bench_options_t>();
    CLI::App *command = app.add_subcommand("bench", "Time graphs on stock oneDNN and on Graft");
    command->add_option("files", options->wanted,
                        "Graph files or folders. With --workloads also beginnings of names, such "
                        "as linear/, or \"serving\"");
    add_shape_option(*command, options->job.shapes);
    command
        ->add_option("--mode", options->job.mode,
                     "Instead of the file's fpmath mode with the constant cache on")
        ->check(CLI::IsMember({"strict", "no-cache", "any"}));
    command->add_option("--rounds", options->report.rounds, "Turns for each side")
        ->check(CLI::Range(1, 1000))
        ->capture_default_str();
    command->add_option("--seconds", options->job.seconds, "Of timed runs in each turn")
        ->check(CLI::Range(1e-6, 3600.0))
        ->capture_default_str();
    command->add_flag("!--no-check", options->job.check,
                      "Skip the comparison with the float64 reference");
    command->add_flag("!--no-stock", options->times_stock, "Time Graft alone");
    command->add_flag("--json", options->report.as_json, "Write JSON");
    command->add_option("--workloads", options->workloads, "A folder of graphs with a targets.tsv")
        ->check(CLI::ExistingDirectory);
    command->add_flag("--partitions", options->job.by_partition,
                      "Time the partitions of workloads too");
    command->add_flag("--largest", options->job.wants_largest,
                      "Give Graft its own policy, under which a model is one partition");
    command->add_flag("--demo", options->is_demo, "Run the gated MLP among the workloads");
    command
        ->add_option("--threadpool", options->threadpool_libdnnl,
                     "Set Graft on this libdnnl, with TBB, beside Graft on OpenMP")
        ->check(CLI::ExistingFile);
    command->callback([options, &status] { status = run(*options); });
}

} // namespace graft::cli
