#include "backend/native/native_compilable.hpp"

#include "backend/native/native_executable.hpp"
#include "backend/stock/stock_fallback.hpp"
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

/// Appends kernels for the wanted ops, in an order in which they can run. Returns why not, if it
/// cannot.
std::string lower_with_patterns(context_t &context, std::vector<bool> wanted,
                                kernel_list_t &kernels) {
    const graph_t &graph = context.graph;
    const auto facts_of = [&](int value) {
        return value_facts_t{context.tensors[value].type, context.tensors[value].rank()};
    };
    for (int node = 0; node < graph.node_count(); ++node)
        if (const refusal_t refusal =
                wanted[node] ? why_unsupported(graph.nodes[node], facts_of) : nullptr)
            return text(context.op(node), ": ", refusal);

    groups_t groups(graph);
    matcher_t matcher(graph, groups, std::move(wanted), matcher_t::scope_t::partition);
    std::vector<kernel_list_t> by_group(graph.nodes.size());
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
    if (const auto leftover = matcher.leftover())
        return text(context.op(leftover->first), ": ", leftover->second);

    for (const int group : groups.in_order())
        std::ranges::move(by_group[group], std::back_inserter(kernels));
    return {};
}

std::shared_ptr<const plan_t> make_plan(context_t context, kernel_list_t kernels,
                                        std::string declined = {}) {
    auto plan = std::make_shared<plan_t>(std::move(kernels));
    plan->kernel.compile(context);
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

    if (std::ranges::any_of(ports, &port_t::is_opaque)) {
        plan = fall_back(ports, request, "a port has one of stock's opaque layouts");
    } else if (!was_cached) {
        context_t context{graph_, resolve_tensors(graph_, ports), threads, caches_constants};
        std::vector<bool> fixed(graph_.values.size(), false);
        for (const port_t &port : ports)
            fixed[port.value] = port.has_layout();
        assign_layouts(context, std::move(fixed));
        add_quantization_literals(context);

        kernel_list_t kernels;
        if (const std::string reason =
                lower_with_patterns(context, std::vector(graph_.nodes.size(), true), kernels);
            !reason.empty()) {
            plan = fall_back(ports, request, reason);
        } else {
            plan = make_plan(std::move(context), std::move(kernels));
            // A plan for a whole stage of a network is as large as several others.
            plan_cache().insert(std::move(key), plan, 1 + plan->kernel.steps().size() / 4);
        }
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

std::shared_ptr<const plan_t> native_compilable_t::fall_back(const ports_t &ports,
                                                             const compile_request_t &request,
                                                             const std::string &reason) const {
    context_t context{graph_, resolve_tensors(graph_, ports)};
    if (!has_stock_)
        fail(dnnl_unimplemented, "GRAFT_BACKENDS leaves stock out, and Graft declines: ", reason);
    log("stock runs a partition that Graft declines: ", reason);
    add_quantization_literals(context);
    const bool is_strided = std::ranges::none_of(ports, &port_t::is_opaque);
    kernel_list_t kernels = lower_with_stock(context, request, [&](int node, kernel_list_t &list) {
        std::vector wanted(graph_.nodes.size(), false);
        wanted[node] = true;
        return is_strided && lower_with_patterns(context, std::move(wanted), list).empty();
    });
    return make_plan(std::move(context), std::move(kernels), reason);
}

} // namespace graft
