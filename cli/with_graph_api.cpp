// What the command is where there is a libdnnl.
//
// It has Graft's core and backends inside, for `explain`, but not its C entry points. So as a
// client of the Graph API it runs on stock, or on the libgraft.so that a parent has preloaded.
#include <iostream>

#include <oneapi/dnnl/dnnl_debug.h>

#include "backend/backend.hpp"
#include "backend/stock/cpu.hpp"
#include "backend/stock/libdnnl.hpp"
#include "backend/stock/stream_threads.hpp"
#include "base/failure.hpp"
#include "bench/limits.hpp"
#include "bench/measure.hpp"
#include "bench/serving.hpp"
#include "cli/commands.hpp"
#include "cli/verdict.hpp"
#include "harness/runner.hpp"

namespace graft::cli {
namespace {

using namespace harness;

std::string constant_cache_text() {
    const size_t mebibytes =
        dnnl::graph::get_constant_tensor_cache_capacity(dnnl::engine::kind::cpu);
    if (mebibytes == 0)
        return "off, until the program or ONEDNN_GRAPH_CONSTANT_TENSOR_CACHE_CAPACITY=cpu:MIB "
               "turns it on";
    return mebibytes >= SIZE_MAX >> 20 ? "on, unlimited" : text("on, ", mebibytes, " MiB");
}

json_t compare_with_stock(const graph_file_t &file, const runner_t &runner) {
    runner_t stock(file);
    if (!stock.is_supported())
        return {{"verdict", "skipped"},
                {"note", "neither the reference nor stock covers all its ops"}};
    stock.run();
    return compare(file, runner, runner.results(), stock.results(), "stock");
}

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
    const std::optional<json_t> verdict = judge(file, runner);
    json_t report = verdict ? *verdict : compare_with_stock(file, runner);
    if (runner.partitions().size() > to_api(file).get_partitions().size())
        report.update({{"verdict", "MISMATCH"}, {"note", "it has more partitions than on stock"}});
    return report;
}

} // namespace

json_t check_in_child(const json_t &request, const settings_t &settings) {
    settings_t side = on_graft(nullptr);
    side.insert(settings.begin(), settings.end());
    json_t report = run_job("check", request, side);
    if (!report.contains("problem")) return report;
    json_t trial = request;
    trial["just_run"] = true;
    if (!run_job("check", trial, on_stock()).contains("problem"))
        report["problem"] = report.value("problem", "") + ", though stock runs it";
    return report;
}

void print_settings() {
    require_libdnnl();
    adopt_isa_limit();
    const dnnl_version_t &version = *dnnl_version();
    std::string backends;
    for (const auto &backend : selected_backends())
        backends += text(backends.empty() ? "" : ",", backend->name());
    std::cout << "Graft             " << GRAFT_VERSION << " (" << harness::graft_library().string()
              << ")\n"
              << "oneDNN            " << version.major << '.' << version.minor << '.'
              << version.patch << " (" << libdnnl_path() << ")\n"
              << "SIMD target       " << bench::simd_target() << '\n'
              << "threading         " << dnnl_runtime2str(version.cpu_runtime) << ", "
              << max_threads() << " threads\n"
              << "backends          " << backends << '\n'
              << "constant cache    " << constant_cache_text() << '\n'
              << "partition cache   " << dnnl::graph::get_compiled_partition_cache_capacity()
              << " entries\n";
}

void add_commands(CLI::App &app, const std::vector<std::string> &program, int &status) {
    add_explain(app, status);
    add_check(app, status);
    add_bench(app, status);
    add_exec(app, program, status);
    add_info(app);
    add_ops(app);
    CLI::App &jobs = *app.add_subcommand("job")->group("");
    add_job(jobs, "measure", &bench::measure_job);
    add_job(jobs, "serving", &bench::serving_job);
    add_job(jobs, "check", &check_job);
}

} // namespace graft::cli
