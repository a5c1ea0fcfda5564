#include "backend/core/segment.hpp"

#include <boost/container_hash/hash.hpp>

#include "graph/shapes.hpp"
#include "kernels/matmul/rounding.hpp"
#include "kernels/quantization/quantization.hpp"
#include "kernels/views/layout.hpp"
#include "patterns/matcher.hpp"
#include "patterns/support.hpp"
#include "runtime/log.hpp"

namespace graft::core {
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
        const refusal_t refusal = why_unsupported(graph, node, facts_of);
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
    if (!context.rounded_sources.empty()) drop_repeated_roundings(kernels);
    return kernels;
}

std::vector<bool> values_with_layouts(const graph_t &graph, const ports_t &ports) {
    std::vector<bool> fixed(graph.values.size(), false);
    for (const port_t &port : ports)
        fixed[port.value] = port.has_layout();
    return fixed;
}

graph_t with_sizes(graph_t graph, std::span<const int64_t> sizes) {
    for (node_t &node : graph.nodes)
        if (!node.op->open_sizes.empty())
            node.op = std::make_shared<const op_t>(node.op->with_sizes(sizes));
    return graph;
}

size_t hash_of(std::span<const int64_t> words) {
    // As bytes, which Boost hashes many at a time.
    const auto bytes = std::as_bytes(words);
    return boost::hash_range(bytes.data(), bytes.data() + bytes.size());
}

/// The split of the kernel's longest loop.
split_t main_split(const kernel_base_t &kernel, bool caches_constants) {
    const steps_t steps = kernel.usual_steps(caches_constants);
    const auto longest =
        std::ranges::max_element(steps, {}, [](const step_t &step) { return step.loop.cycles; });
    return longest == steps.end() ? split_t{} : longest->loop.split;
}

} // namespace

segment_t::segment_t(graph_t graph)
    : graph_(std::move(graph)),
      structure_(std::make_shared<const signature_t>(structural_signature(graph_))),
      structure_hash_(hash_of(*structure_)) {
    for (const node_t &node : graph_.nodes)
        for (const open_size_t &open : node.op->open_sizes)
            open_sizes_.push_back(open.size);
}

std::shared_ptr<const plan_t> segment_t::plan(const ports_t &ports,
                                              const plan_options_t &options) const {
    plan_key_t key = key_for(ports, options);
    std::shared_ptr<const plan_t> plan = plan_cache().find(key);
    const bool was_cached = plan != nullptr;
    if (!was_cached) {
        plan = make_plan(ports, options, nullptr);
        // A plan for a whole stage of a network is as large as several others.
        const size_t weight = 1 + plan->sequence.kernels().size() / 4;
        plan_cache().insert(std::move(key), plan, weight);
    }
    if (options.is_verbose) log_plan(*plan, ports, options, was_cached);
    return plan;
}

std::shared_ptr<const plan_t> segment_t::plan_with(const ports_t &ports,
                                                   const plan_options_t &options,
                                                   foreign_lowering_t lower_foreign) const {
    return make_plan(ports, options, &lower_foreign);
}

plan_key_t segment_t::key_for(const ports_t &ports, const plan_options_t &options) const {
    const machine_t &machine = options.machine;
    // Only a relaxed mode has kernels whose choice depends on the cache.
    const bool cache_matters = graph_.settings.fpmath != dnnl_fpmath_mode_strict;
    small_vector_t<int64_t, 128> words = {machine.cores, machine.l1_bytes, machine.l2_bytes,
                                          cache_matters && options.caches_constants ? 1 : 0};
    for (const port_t &port : ports) {
        const logical_tensor_t &given = *port.given;
        const int rank = std::max(given.ndims, 0);
        words.insert(words.end(),
                     {given.data_type, given.ndims, given.layout_type, given.property});
        words.insert(words.end(), given.dims, given.dims + rank);
        if (given.layout_type == dnnl_graph_layout_type_strided)
            words.insert(words.end(), given.layout.strides, given.layout.strides + rank);
    }
    for (const size_t size : open_sizes_) {
        require(size < options.sizes.size(), "compile lacks size number ", size);
        words.push_back(options.sizes[size]);
    }
    size_t hash = structure_hash_;
    boost::hash_combine(hash, hash_of(span_of(words)));
    return {structure_, {words.begin(), words.end()}, hash};
}

std::shared_ptr<const plan_t> segment_t::make_plan(const ports_t &ports,
                                                   const plan_options_t &options,
                                                   const foreign_lowering_t *lower_foreign) const {
    for (const port_t &port : ports)
        if (is_opaque(*port.given))
            throw declined_t(dnnl_unimplemented, "a port has another backend's opaque layout");

    std::vector<tensor_t> tensors = tensors_of_ports(graph_, ports);
    const std::optional<graph_t> sized =
        open_sizes_.empty() ? std::nullopt : std::optional(with_sizes(graph_, options.sizes));
    const graph_t &graph = sized ? *sized : graph_;
    const std::optional<graph_t> respelled = infer_shapes(graph, tensors);
    adopt_outputs(ports, tensors);
    context_t context{.graph = respelled ? *respelled : graph,
                      .tensors = std::move(tensors),
                      .machine = options.machine,
                      .caches_constants = options.caches_constants};
    if (lower_foreign == nullptr) assign_layouts(context, values_with_layouts(graph_, ports));
    add_quantization_literals(context);

    std::string declined;
    const auto last_resort = [&](int node, refusal_t reason, kernel_list_t &list) {
        if (declined.empty()) declined = text(context.op(node), ": ", reason);
        if (lower_foreign == nullptr) throw op_declined_t(declined);
        (*lower_foreign)(context, node, list);
    };
    kernel_list_t kernels = lower_with_patterns(context, last_resort);
    return std::make_shared<plan_t>(std::move(context), std::move(kernels), std::move(declined));
}

void segment_t::log_plan(const plan_t &plan, const ports_t &ports, const plan_options_t &options,
                         bool was_cached) const {
    std::string tasks;
    std::string packs;
    for (const auto &kernel : plan.sequence.kernels()) {
        const split_t split = main_split(*kernel, options.caches_constants);
        tasks += text(tasks.empty() ? " tasks=" : ",", split.tasks, '/', split.workers);
        for (const packed_input_t &input : kernel->packed_inputs())
            packs += text(packs.empty() ? " packs=" : ",", std::hex, input.recipe().hash);
    }
    print_line(text("compile ", *graph_.nodes.back().op, " kernels=", plan.kernel_names(), tasks,
                    " scratch=", plan.sequence.scratch_size().bytes(), " hash=", std::hex,
                    key_for(ports, options).hash, packs,
                    was_cached ? " cache=hit" : " cache=miss"));
}

} // namespace graft::core
