#include "bench/measure.hpp"

#include <chrono>
#include <iostream>

#include <dlfcn.h>
#include <nlohmann/json.hpp>

#include "base/failure.hpp"
#include "graft/graft.h"
#include "harness/child.hpp"
#include "harness/inputs.hpp"
#include "harness/reference.hpp"
#include "harness/runner.hpp"

namespace graft::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(measurement_t, problem, partitions, seconds, error, tolerance,
                                   flops, bytes, cache_hits)

namespace {

using namespace harness;

double seconds_for(runner_t &runner, int64_t runs) {
    const auto start = std::chrono::steady_clock::now();
    for (int64_t run = 0; run < runs; ++run)
        runner.run();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

double median_seconds(runner_t &runner, double budget) {
    // Very short runs are timed in batches, so that reading the clock does not count.
    int64_t batch = 1;
    for (double warm = 0; warm < budget / 4;) {
        const double seconds = seconds_for(runner, batch);
        warm += seconds;
        if (seconds < 20e-6) batch *= 2;
    }
    std::vector<double> samples;
    double spent = 0;
    while (spent < budget || samples.size() < 5)
        spent += samples.emplace_back(seconds_for(runner, batch));
    std::ranges::sort(samples);
    return samples[samples.size() / 2] / static_cast<double>(batch);
}

/// The multiplications and additions of the MatMuls and convolutions. A causal mask leaves half of
/// them.
double flops_of(const graph_file_t &file) {
    double flops = 0;
    for (const op_t &op : file.ops) {
        if (op.kind == kind_t::Convolution)
            flops += 2.0 * static_cast<double>(product(dims_of(op.outputs[0]))) *
                     fan_in(op, dims_of(op.inputs[1]));
        if (op.kind != kind_t::MatMul) continue;
        const dims_t source = dims_of(op.inputs[0]);
        const bool flipped =
            source.size() > 1 && op.has(attr_t::transpose_a) && op.get<bool>(attr_t::transpose_a);
        if (!source.empty())
            flops += 2.0 * static_cast<double>(product(dims_of(op.outputs[0])) *
                                               source.end()[flipped ? -2 : -1]);
    }
    return std::ranges::count(file.ops, kind_t::GenIndex, &op_t::kind) > 0 ? flops / 2 : flops;
}

uint64_t cache_hits() {
    const auto query = reinterpret_cast<decltype(&graft_get_constant_cache_statistics)>(
        dlsym(RTLD_DEFAULT, "graft_get_constant_cache_statistics"));
    graft_constant_cache_statistics statistics{};
    if (query != nullptr) query(&statistics);
    return statistics.hits;
}

void check(const graph_file_t &file, const runner_t &runner, measurement_t &result) {
    const arrays_t actual = runner.results();
    for (const auto &[id, expected] : evaluate(file.ops, runner.inputs())) {
        // JSON has no infinity.
        result.error =
            std::max(result.error, std::min(relative_error(actual.at(id), expected), 1e9));
        result.tolerance =
            std::max(result.tolerance,
                     file.settings.fpmath == dnnl_fpmath_mode_any
                         ? 3e-2
                         : tolerance_for(runner.storage(id).description().data_type, expected));
    }
}

measurement_t measure(const job_t &job, api::partition::policy policy) {
    graph_file_t file = read_graph(job.file);
    file.settings.engine_kind = dnnl_cpu;
    file.settings.fpmath = job.mode == "any" ? dnnl_fpmath_mode_any : dnnl_fpmath_mode_strict;
    api::set_constant_tensor_cache(job.mode == "no-cache" ? 0 : 1);
    runner_t runner(file, {.policy = policy});
    if (!runner.is_supported()) return {.problem = unsupported_ops};
    runner.run();

    measurement_t result{.partitions = runner.describe_partitions(),
                         .seconds = median_seconds(runner, job.seconds),
                         .flops = flops_of(file),
                         .bytes = static_cast<double>(runner.outer_bytes()),
                         .cache_hits = cache_hits()};
    if (job.check) check(file, runner, result);
    return result;
}

} // namespace

void measure_and_print(const job_t &job) {
    measurement_t result;
    try {
        try {
            result = measure(job, api::partition::policy::fusion);
        } catch (const dnnl::error &) {
            // Stock cannot compile some of its own fusions.
            result = measure(job, api::partition::policy::debug);
        }
    } catch (const std::exception &error) {
        result.problem = error.what();
    }
    std::cout << '\n'
              << nlohmann::json(result).dump(-1, ' ', false,
                                             nlohmann::json::error_handler_t::replace);
}

measurement_t measure_in_child(const job_t &job, bool with_graft) {
    std::vector<std::string> arguments = {"--child",   "--mode",          job.mode,
                                          "--seconds", text(job.seconds), job.file};
    if (!job.check) arguments.emplace_back("--no-check");
    const std::optional<std::string> output =
        run_child(arguments, with_graft ? on_graft() : on_stock());
    if (!output) return {.problem = "crashed"};
    // oneDNN's own messages go to standard output too.
    return nlohmann::json::parse(output->substr(output->rfind('\n'))).get<measurement_t>();
}

} // namespace graft::bench
