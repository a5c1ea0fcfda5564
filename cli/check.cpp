// graft check
#include <future>
#include <iostream>
#include <thread>

#include "base/failure.hpp"
#include "cli/commands.hpp"
#include "graph/names.hpp"
#include "harness/loading.hpp"

namespace graft::cli {
namespace {

using namespace harness;

struct check_options_t {
    std::vector<std::string> paths, shapes;
    size_t jobs = 1;
};

json_t check_file(const std::string &file, const check_options_t &options) {
    try {
        require_runnable(load_graph(file, options.shapes));
    } catch (const failure_t &failure) {
        const std::string message = failure.what(), prefix = printable(file) + ": ";
        return {{"verdict", "ERROR"},
                {"note", message.starts_with(prefix) ? message.substr(prefix.size()) : message}};
    }
    settings_t settings;
    if (options.jobs > 1) settings["OMP_WAIT_POLICY"] = "passive";
    json_t report = check_in_child({{"file", file}, {"shapes", options.shapes}}, settings);
    if (!report.contains("problem")) return report;
    return {{"verdict", "ERROR"}, {"note", report["problem"]}};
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
