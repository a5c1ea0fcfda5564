// graft check
#include <future>
#include <iostream>
#include <thread>

#include "base/failure.hpp"
#include "cli/commands.hpp"
#include "graph/names.hpp"
#include "harness/reference.hpp"
#include "harness/runner.hpp"

namespace graft::cli {
namespace {

using namespace harness;

struct check_options_t {
    std::vector<std::string> paths, shapes;
    size_t jobs = 1;
};

std::optional<arrays_t> reference_results(const graph_file_t &file, const runner_t &runner,
                                          bool rounds_all) try {
    return evaluate(file.ops, runner.inputs(), rounds_all);
} catch (const failure_t &failure) {
    if (failure.status() != dnnl_unimplemented) throw;
    return std::nullopt;
}

json_t compare(const graph_file_t &file, const runner_t &runner, const arrays_t &actual,
               const arrays_t &expected, const char *oracle) {
    json_t report = {{"oracle", oracle}, {"verdict", "ok"}};
    for (const auto &[id, wanted] : expected) {
        const double error = std::min(relative_error(actual.at(id), wanted), 1e9);
        const double tolerance = tolerance_for(file, runner.storage(id).description(), wanted);
        report["outputs"].push_back({{"id", id}, {"error", error}, {"tolerance", tolerance}});
        if (error > tolerance) report["verdict"] = "MISMATCH";
    }
    return report;
}

json_t judge(const graph_file_t &file, const runner_t &runner) {
    const arrays_t actual = runner.results();
    const std::optional<arrays_t> exact = reference_results(file, runner, false);
    if (!exact) {
        runner_t stock(file);
        if (!stock.is_supported())
            return {{"verdict", "skipped"},
                    {"note", "neither the reference nor stock covers all its ops"}};
        stock.run();
        return compare(file, runner, actual, stock.results(), "stock");
    }
    json_t report = compare(file, runner, actual, *exact, "the float64 reference");
    if (report["verdict"] == "ok") return report;

    // A backend may round any value to its declared type, or keep it wider. If that choice alone
    // moves the reference past the tolerance, the graph cannot tell right from wrong.
    const arrays_t rounded = reference_results(file, runner, true).value();
    if (json_t other =
            compare(file, runner, actual, rounded, "the reference, rounded to the declared types");
        other["verdict"] == "ok")
        return other;
    if (compare(file, runner, rounded, *exact, "")["verdict"] != "ok")
        report.update(
            {{"verdict", "skipped"}, {"note", "its declared types leave the result open"}});
    return report;
}

json_t check_file(const std::string &file, const check_options_t &options) {
    try {
        require_runnable(load_graph(file, options.shapes));
    } catch (const failure_t &failure) {
        const std::string message = failure.what(), prefix = printable(file) + ": ";
        return {{"verdict", "ERROR"},
                {"note", message.starts_with(prefix) ? message.substr(prefix.size()) : message}};
    }
    json_t request = {{"file", file}, {"shapes", options.shapes}};
    settings_t side = on_graft(nullptr);
    if (options.jobs > 1) side["OMP_WAIT_POLICY"] = "passive";
    json_t report = run_job("check", request, side);
    if (!report.contains("problem")) return report;
    request["just_run"] = true;
    const bool stock_runs = !run_job("check", request, on_stock()).contains("problem");
    return {{"verdict", "ERROR"},
            {"note", report.value("problem", "") + (stock_runs ? ", though stock runs it" : "")}};
}

void print(const std::string &file, const json_t &report) {
    std::cout << printable(file) << ": " << report.value("verdict", "");
    if (report.contains("oracle")) std::cout << " against " << report.value("oracle", "");
    if (report.contains("note")) std::cout << ": " << printable(report.value("note", ""));
    for (const json_t &output : report.value("outputs", json_t::array()))
        std::cout << text("\n  tensor ", output["id"], ": error ", std::scientific,
                          std::setprecision(1), output.value("error", 0.0), ", limit ",
                          output.value("tolerance", 0.0));
    std::cout << '\n' << std::flush;
}

int run(const check_options_t &options) {
    const std::vector<std::string> files = graph_files(options.paths);
    std::map<std::string, size_t> counts;
    std::vector<std::promise<json_t>> reports(files.size());
    std::atomic<size_t> next = 0;
    std::vector<std::jthread> workers(options.jobs);
    for (std::jthread &worker : workers)
        worker = std::jthread([&] {
            for (size_t i = next++; i < files.size(); i = next++) {
                try {
                    reports[i].set_value(check_file(files[i], options));
                } catch (const std::exception &error) {
                    reports[i].set_value({{"verdict", "ERROR"}, {"note", error.what()}});
                }
            }
        });
    for (size_t i = 0; i < files.size(); ++i) {
        const json_t report = reports[i].get_future().get();
        print(files[i], report);
        ++counts[report.value("verdict", "")];
    }
    std::cout << counts["ok"] << " ok, " << counts["MISMATCH"] << " mismatched, " << counts["ERROR"]
              << " in error, " << counts["skipped"] << " skipped\n";
    return counts["MISMATCH"] > 0                     ? mismatch
           : counts["ERROR"] > 0 || counts["ok"] == 0 ? trouble
                                                      : fine;
}

} // namespace

json_t check_job(const json_t &request) {
    const graph_file_t file = load_graph(request.value("file", ""), request["shapes"]);
    runner_t runner(file);
    if (!runner.is_supported() && !request.contains("just_run"))
        return {{"verdict", "skipped"},
                {"note", "no backend runs the ops marked in " + runner.describe_partitions()}};
    runner.run();
    if (request.contains("just_run")) return json_t::object();

    // From here on, Graft hands every new graph to stock's kernels.
    setenv("GRAFT_BACKENDS", "stock", 1);
    json_t report = judge(file, runner);
    if (runner.partitions().size() > to_api(file).get_partitions().size())
        report.update({{"verdict", "MISMATCH"}, {"note", "it has more partitions than on stock"}});
    return report;
}

void add_check(CLI::App &app, int &status) {
    const auto options = std::make_shared<check_options_t>();
    CLI::App *command = app.add_subcommand(
        "check", "Compare Graft's results with a float64 reference, or else with stock's");
    command->add_option("files", options->paths, "Graph files or folders")->required();
    add_shape_option(*command, options->shapes);
    command->add_option("-j,--jobs", options->jobs, "Graphs to check at once")
        ->check(CLI::Range(1, 256))
        ->capture_default_str();
    command->callback([options, &status] { status = run(*options); });
}

} // namespace graft::cli
