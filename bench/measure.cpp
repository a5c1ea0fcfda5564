#include "bench/measure.hpp"

#include <set>

#include <dlfcn.h>

#include "base/failure.hpp"
#include "graft/graft.h"
#include "graph/op_classes.hpp"

#include "bench/timing.hpp"
#include "harness/reference.hpp"
#include "harness/runner.hpp"

namespace graft::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(job_t, file, shapes, mode, seconds, check,
                                                by_partition, wants_largest)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(products_t, operations, allows_winograd)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(work_t, ops, kinds, seconds, fastest_seconds, products, bytes)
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

/// A median needs five runs, unless they are so slow that the machine's noise averages out in one.
bool needs_more(size_t runs, double spent, double budget) {
    constexpr double patience_seconds = 1;
    return spent < budget || (runs < 5 && spent < patience_seconds);
}

void set_times(work_t &work, const std::vector<double> &samples) {
    work.seconds = median(samples);
    work.fastest_seconds = std::ranges::min(samples);
}

/// The seconds of each warm run.
std::vector<double> time_runs(runner_t &runner, double budget) {
    // Very short runs are timed in batches, so that reading the clock does not count.
    int64_t batch = 1;
    for (double warm = 0; warm < budget / 4;) {
        const double seconds = seconds_for(runner, batch);
        warm += seconds;
        if (seconds < 20e-6) batch *= 2;
    }
    std::vector<double> samples;
    for (double spent = 0; needs_more(samples.size(), spent, budget);) {
        const double seconds = seconds_for(runner, batch);
        spent += seconds;
        samples.push_back(seconds / static_cast<double>(batch));
    }
    return samples;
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

/// The partitions run in their order, so that each finds the caches as it would in a whole run.
void time_partitions(runner_t &runner, double budget, std::vector<work_t> &partitions) {
    std::vector<std::vector<double>> samples(partitions.size());
    for (double spent = 0; needs_more(samples[0].size(), spent, budget);)
        for (size_t step = 0; step < samples.size(); ++step)
            spent += samples[step].emplace_back(seconds_of([&] { runner.run_step(step); }));
    for (size_t step = 0; step < samples.size(); ++step)
        set_times(partitions[step], samples[step]);
}

uint64_t cache_hits() {
    const auto query = reinterpret_cast<decltype(&graft_get_constant_cache_statistics)>(
        dlsym(RTLD_DEFAULT, "graft_get_constant_cache_statistics"));
    graft_constant_cache_statistics statistics{};
    if (query != nullptr) query(&statistics);
    return statistics.hits;
}

/// Whether the graph rounds values to 8 bits and goes on to multiply them. One that falls on the
/// other side of a boundary changes many in the next layer, so that two right evaluations of a
/// model end up as far apart as its quantization noise.
bool multiplies_its_own_codes(const graph_file_t &file) {
    std::set<size_t> rounded;
    for (size_t known = SIZE_MAX; known != rounded.size();) {
        known = rounded.size();
        for (const op_t &op : file.ops) {
            const bool reads_rounded = std::ranges::any_of(
                op.inputs, [&](const auto &input) { return rounded.contains(input.id); });
            if (reads_rounded && ops::products.has(op.kind)) return true;
            if (reads_rounded || op.kind == kind_t::Quantize)
                for (const logical_tensor_t &output : op.outputs)
                    rounded.insert(output.id);
        }
    }
    return false;
}

void check(graph_file_t file, const runner_t &runner, measurement_t &result) try {
    // The tolerance of mode `any` is the one for activations that are rounded to 8 bits.
    if (multiplies_its_own_codes(file)) file.settings.fpmath = dnnl_fpmath_mode_any;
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
    result.whole.kinds = runner.describe_partitions();
    result.whole.bytes = static_cast<double>(runner.outer_bytes());
    set_times(result.whole, time_runs(runner, job.seconds));
    result.cache_hits = cache_hits();
    const std::vector<op_t> ops = with_shapes(file);
    for (size_t step = 0; step < runner.steps(); ++step) {
        const std::vector<size_t> &ids = runner.ops_of(step);
        // The times stand if this is the only partition.
        result.partitions.push_back({.ops = ids,
                                     .kinds = runner.kinds_of(ids),
                                     .seconds = result.whole.seconds,
                                     .fastest_seconds = result.whole.fastest_seconds,
                                     .products = count_products(ops, ids, file.settings.fpmath),
                                     .bytes = static_cast<double>(runner.step_bytes(step))});
        result.whole.products += result.partitions.back().products;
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
        const bool has_graft = dlsym(RTLD_DEFAULT, "graft_last_error") != nullptr;
        return measure(job, job.wants_largest && has_graft ? largest_partitions
                                                           : api::partition::policy::fusion);
    } catch (const dnnl::error &) {
        // Stock cannot compile some of its own fusions.
        return measure(job, api::partition::policy::debug);
    }
}

measurement_t measure_in_child(const job_t &job, const settings_t &side) {
    return run_job("measure", job, side).get<measurement_t>();
}

} // namespace graft::bench
