#include "backend/native/native_compilable.hpp"

#include "backend/native/native_executable.hpp"
#include "backend/stock/stock_fallback.hpp"
#include "graph/shapes.hpp"
#include "kernels/quantization/quantization.hpp"
#include "kernels/views/layout.hpp"
#include "patterns/matcher.hpp"
#include "patterns/support.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

bool has_only_empty_results(const context_t &context, const match_t &match) {
    return std::ranges::all_of(match.nodes, [&](int node) {
        return std::ranges::all_of(context.graph.nodes[node].outputs,
                                   [&](int value) { return context.tensors[value].empty(); });
    });
}

/// Appends the kernels for an op that no pattern takes, or throws.
using last_resort_t = function_ref_t<void(int node, refusal_t reason, kernel_list_t &)>;

/// Kernels for all ops, in an order in which they can run.
kernel_list_t lower_with_patterns(context_t &context, last_resort_t last_resort) {
    const graph_t &graph = context.graph;
    const auto facts_of = [&](int value) {
        return value_facts_t{context.tensors[value].type, context.tensors[value].rank()};
    };
    std::vector<kernel_list_t> by_group(graph.nodes.size());
    std::vector<bool> supported(graph.nodes.size());
    groups_t groups(graph);
    for (int node = 0; node < graph.node_count(); ++node) {
        const refusal_t refusal = why_unsupported(graph.nodes[node], facts_of);
        supported[node] = refusal == nullptr;
        if (refusal != nullptr) last_resort(node, refusal, by_group[groups.group_of(node)]);
    }

    matcher_t matcher(graph, groups, std::move(supported), matcher_t::scope_t::partition);
    kernel_list_t accepted;
    matcher.cover(
        patterns(),
        [&](const pattern_t &pattern, const match_t &match) {
            kernel_list_t candidate;
            const refusal_t refusal = has_only_empty_results(context, match)
                                          ? nullptr
                                          : pattern.lower(context, match, candidate);
            if (refusal == nullptr) accepted = std::move(candidate);
            return refusal;
        },
        [&](const pattern_t &, const match_t &match) {
            by_group[groups.group_of(match.nodes[0])] = std::move(accepted);
        });
    for (const auto &[node, refusal] : matcher.leftovers())
        last_resort(node, refusal, by_group[groups.group_of(node)]);

    kernel_list_t kernels;
    for (const int group : groups.in_order())
        std::ranges::move(by_group[group], std::back_inserter(kernels));
    return kernels;
}

std::vector<bool> values_with_layouts(const graph_t &graph, const ports_t &ports) {
    std::vector<bool> fixed(graph.values.size(), false);
    for (const port_t &port : ports)
        fixed[port.value] = port.has_layout();
    return fixed;
}

std::shared_ptr<const plan_t> make_plan(context_t context, kernel_list_t kernels,
                                        std::string declined = {}) {
    auto plan = std::make_shared<plan_t>(std::move(kernels));
    plan->kernel.compile(context);
    // Stock offers no pair for a lone BatchNorm, and oneDNN's own tests assert that.
    const bool is_lone_batch_norm =
        context.graph.node_count() == 1 && context.op(0).kind == kind_t::BatchNormInference;
    if (!is_lone_batch_norm) plan->inplace_pairs = plan->kernel.get_inplace_pairs();
    plan->tensors = std::move(context.tensors);
    plan->declined = std::move(declined);
    return plan;
}

void log_plan(const graph_t &graph, const plan_t &plan, size_t hash, bool was_cached) {
    std::string tasks, packs;
    for (const auto &step : plan.kernel.steps()) {
        tasks +=
            text(tasks.empty() ? " tasks=" : ",", step->split().tasks, '/', step->split().workers);
        for (const packed_input_t &input : step->packed_inputs())
            packs += text(packs.empty() ? " packs=" : ",", std::hex, input.recipe().hash);
    }
    print_line(text("compile ", *graph.nodes.back().op, " kernels=", plan.kernel_names(), tasks,
                    " scratch=", plan.kernel.scratch_bytes(), " hash=", std::hex, hash, packs,
                    was_cached ? " cache=hit" : " cache=miss"));
}

} // namespace

native_compilable_t::native_compilable_t(graph_t graph, bool has_stock)
    : graph_(std::move(graph)), signature_(structural_signature(graph_)), has_stock_(has_stock) {}

std::shared_ptr<const executable_t>
native_compilable_t::compile(const compile_request_t &request) const {
    const ports_t ports = bind_ports(graph_, request);
    const int threads = max_threads();
    const bool caches_constants = constant_cache_t::instance().enabled();
    signature_t key = key_for(ports, threads);
    // Only a relaxed mode has kernels whose choice depends on the cache.
    key.push_back(caches_constants && graph_.settings.fpmath != dnnl_fpmath_mode_strict ? 1 : 0);
    const bool is_verbose = verbose();
    const size_t hash = is_verbose ? signature_hash_t()(key) : 0;
    std::shared_ptr<const plan_t> plan = plan_cache().find(key);
    const bool was_cached = plan != nullptr;

    if (!was_cached) {
        plan = plan_for(ports, request, threads, caches_constants);
        // Stock's kernels belong to one engine, so a plan that has any is not shared. One for a
        // whole stage of a network is as large as several others.
        if (plan->declined.empty())
            plan_cache().insert(std::move(key), plan, 1 + plan->kernel.steps().size() / 4);
    }
    if (is_verbose) log_plan(graph_, *plan, hash, was_cached);
    return std::make_shared<native_executable_t>(std::move(plan), ports, request);
}

signature_t native_compilable_t::key_for(const ports_t &ports, int threads) const {
    signature_t key;
    key.reserve(signature_.size() + 16 * ports.size());
    key = signature_;
    key.push_back(threads);
    for (const port_t &port : ports) {
        const logical_tensor_t &given = port.given;
        key.insert(key.end(), {given.ndims, given.layout_type, given.property});
        append(key, {given.data_type, dims_of(given), strides_of(given)});
    }
    return key;
}

std::shared_ptr<const plan_t> native_compilable_t::plan_for(const ports_t &ports,
                                                            const compile_request_t &request,
                                                            int threads,
                                                            bool caches_constants) const try {
    if (std::ranges::any_of(ports, &port_t::is_opaque))
        throw declined_t(dnnl_unimplemented, "a port has one of stock's opaque layouts");
    const auto plan_with = [&](bool uses_stock) {
        std::vector<tensor_t> tensors = tensors_of_ports(graph_, ports);
        const std::optional<graph_t> respelled = infer_shapes(graph_, tensors);
        adopt_outputs(ports, tensors);
        context_t context{respelled ? *respelled : graph_, std::move(tensors), threads,
                          caches_constants};
        // Stock is to see each tensor dense, and in a buffer of its own.
        if (!uses_stock) assign_layouts(context, values_with_layouts(graph_, ports));
        add_quantization_literals(context);

        std::string declined;
        kernel_list_t kernels =
            lower_with_patterns(context, [&](int node, refusal_t reason, kernel_list_t &list) {
                if (declined.empty()) declined = text(context.op(node), ": ", reason);
                if (uses_stock) lower_op_with_stock(context, request, node, list);
            });
        return make_plan(std::move(context), std::move(kernels), std::move(declined));
    };

    auto plan = plan_with(false);
    if (plan->declined.empty()) return plan;
    if (!has_stock_)
        fail(dnnl_unimplemented,
             "GRAFT_BACKENDS leaves stock out, and Graft declines: ", plan->declined);
    log("stock runs an op that Graft declines: ", plan->declined);
    try {
        return plan_with(true);
    } catch (const failure_t &failure) {
        // Stock has some ops only as parts of a fusion.
        throw declined_t(failure.status(), text(plan->declined, "; ", failure.what()));
    }
} catch (const declined_t &declined) {
    if (!has_stock_) throw;
    return plan_on_stock(ports, request, declined);
}

/// If stock cannot compile the partition either, Graft's own reason is the one to give.
std::shared_ptr<const plan_t> native_compilable_t::plan_on_stock(const ports_t &ports,
                                                                 const compile_request_t &request,
                                                                 const declined_t &declined) const {
    log("stock is asked for a partition that Graft declines: ", declined.what());
    context_t context{graph_, tensors_of_ports(graph_, ports)};
    try {
        kernel_list_t kernels = lower_all_with_stock(context, request);
        return make_plan(std::move(context), std::move(kernels), declined.what());
    } catch (const failure_t &failure) {
        fail(declined.status(), declined.what(), "; ", failure.what());
    }
}

} // namespace graft
