#include "bench/measure.hpp"

#include <dlfcn.h>

#include "base/failure.hpp"
#include "graft/graft.h"

#include "bench/timing.hpp"
#include "harness/inputs.hpp"
#include "harness/reference.hpp"
#include "harness/runner.hpp"

namespace graft::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(job_t, file, shapes, mode, seconds, check,
                                                by_partition)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(work_t, ops, kinds, seconds, flops, bytes)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(measurement_t, problem, whole, partitions, error,
                                                tolerance, cache_hits)

namespace {

using namespace harness;

double seconds_for(runner_t &runner, int64_t runs) {
    return seconds_of([&] {
        for (int64_t run = 0; run < runs; ++run)
            runner.run();
    });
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
    return median(samples) / static_cast<double>(batch);
}

/// The ops with the shapes that compiling them one by one yields, where the file leaves some open.
std::vector<op_t> with_shapes(graph_file_t file) {
    const auto is_open = [](const op_t &op) {
        return !op.outputs.empty() && op.outputs[0].ndims < 0;
    };
    if (std::ranges::none_of(file.ops, is_open)) return file.ops;
    runner_t separate(file, {.policy = api::partition::policy::debug});
    if (!separate.is_supported()) return {};
    separate.compile();
    for (op_t &op : file.ops)
        for (auto *list : {&op.inputs, &op.outputs})
            for (logical_tensor_t &tensor : *list)
                tensor = separate.storage(tensor.id).description();
    return file.ops;
}

/// The multiplications and additions of the MatMuls and convolutions among the ops of these ids.
/// A causal mask leaves half of them.
double flops_of(const std::vector<op_t> &ops, const std::vector<size_t> &ids) {
    double flops = 0, share = 1;
    for (const op_t &op : ops) {
        if (!contains(ids, op.id)) continue;
        if (op.kind == kind_t::GenIndex) share = 0.5;
        if (op.kind == kind_t::MatMul || op.kind == kind_t::Convolution)
            flops += 2 * static_cast<double>(product(dims_of(op.outputs[0]))) *
                     fan_in(op, dims_of(op.inputs[1]));
    }
    return share * flops;
}

/// The partitions run in their order, so that each finds the caches as it would in a whole run.
void time_partitions(runner_t &runner, double budget, std::vector<work_t> &partitions) {
    std::vector<std::vector<double>> samples(partitions.size());
    for (double spent = 0; spent < budget || samples[0].size() < 5;)
        for (size_t step = 0; step < samples.size(); ++step)
            spent += samples[step].emplace_back(seconds_of([&] { runner.run_step(step); }));
    for (size_t step = 0; step < samples.size(); ++step)
        partitions[step].seconds = median(samples[step]);
}

uint64_t cache_hits() {
    const auto query = reinterpret_cast<decltype(&graft_get_constant_cache_statistics)>(
        dlsym(RTLD_DEFAULT, "graft_get_constant_cache_statistics"));
    graft_constant_cache_statistics statistics{};
    if (query != nullptr) query(&statistics);
    return statistics.hits;
}

void check(const graph_file_t &file, const runner_t &runner, measurement_t &result) try {
    const arrays_t actual = runner.results();
    for (const auto &[id, expected] : evaluate(file.ops, runner.inputs())) {
        // JSON has no infinity.
        result.error =
            std::max(result.error, std::min(relative_error(actual.at(id), expected), 1e9));
        result.tolerance = std::max(
            result.tolerance, tolerance_for(file, runner.storage(id).description(), expected));
    }
} catch (const failure_t &failure) {
    if (failure.status() != dnnl_unimplemented) throw;
}

measurement_t measure(const job_t &job, api::partition::policy policy) {
    graph_file_t file = load_graph(job.file, job.shapes);
    if (!job.mode.empty())
        file.settings.fpmath = job.mode == "any" ? dnnl_fpmath_mode_any : dnnl_fpmath_mode_strict;
    api::set_constant_tensor_cache(job.mode == "no-cache" ? 0 : 1);

    runner_t runner(file, {.policy = policy});
    runner.run();
    require(runner.steps() > 0, "the graph has nothing to run");
    measurement_t result;
    result.whole = {.kinds = runner.describe_partitions(),
                    .seconds = median_seconds(runner, job.seconds),
                    .bytes = static_cast<double>(runner.outer_bytes())};
    result.cache_hits = cache_hits();
    const std::vector<op_t> ops = with_shapes(file);
    for (size_t step = 0; step < runner.steps(); ++step) {
        const std::vector<size_t> &ids = runner.ops_of(step);
        result.partitions.push_back({ids, runner.kinds_of(ids), result.whole.seconds,
                                     flops_of(ops, ids),
                                     static_cast<double>(runner.step_bytes(step))});
        result.whole.flops += result.partitions.back().flops;
    }
    if (!job.by_partition) result.partitions.clear();
    if (result.partitions.size() > 1) time_partitions(runner, job.seconds / 2, result.partitions);
    if (job.check) check(file, runner, result);
    return result;
}

} // namespace

json_t measure_job(const json_t &request) {
    const auto job = request.get<job_t>();
    try {
        return measure(job, api::partition::policy::fusion);
    } catch (const dnnl::error &) {
        // Stock cannot compile some of its own fusions.
        return measure(job, api::partition::policy::debug);
    }
}

measurement_t measure_in_child(const job_t &job, const settings_t &side) {
    return run_job("measure", job, side).get<measurement_t>();
}

} // namespace graft::bench
