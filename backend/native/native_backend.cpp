#include "backend/native/native_backend.hpp"

#include <oneapi/dnnl/dnnl.h>

#include "backend/native/native_compilable.hpp"
#include "backend/partitioner.hpp"
#include "backend/stock/stock_fallback.hpp"
#include "graph/op_classes.hpp"
#include "patterns/matcher.hpp"
#include "patterns/support.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

bool cpu_has(dnnl_cpu_isa_t isa) {
    return (dnnl_get_effective_cpu_isa() & isa) == isa;
}

/// Stock is right and faster where it takes fewer passes, or where the CPU has narrower products
/// that the types or the fpmath mode let it use.
refusal_t why_stock_is_faster(const partitioner_t &partitioner, int index) {
    const node_t &node = partitioner.graph().nodes[index];
    if (!partitioner.has_stock() || !partitioner.unit_of(index).handle) return nullptr;
    const auto unit_has = [&](kinds_t kinds) {
        return std::ranges::any_of(partitioner.unit_of(index).nodes, [&](int other) {
            return kinds.has(partitioner.graph().nodes[other].kind());
        });
    };
    if (node.kind() == kind_t::BatchNormInference && !unit_has(kind_t::Convolution))
        return "there is no convolution to fold it into";
    if (ops::pools.has(node.kind()) && unit_has(ops::dequantizers) &&
        !unit_has(kind_t::Convolution))
        return "stock pools 8-bit values as they are";
    if (node.kind() != kind_t::MatMul && node.kind() != kind_t::Convolution) return nullptr;
    const data_type_t type = node.op->inputs[0].data_type;
    const dnnl_fpmath_mode_t fpmath = partitioner.graph().settings.fpmath;
    const bool may_narrow = fpmath == dnnl_fpmath_mode_bf16 || fpmath == dnnl_fpmath_mode_any;
    if ((type == dnnl_bf16 && cpu_has(dnnl_cpu_isa_avx512_core_bf16)) ||
        (type == dnnl_f16 && cpu_has(dnnl_cpu_isa_avx512_core_amx_fp16)) ||
        (may_narrow && cpu_has(dnnl_cpu_isa_avx512_core_amx)))
        return "stock has 16-bit matrix instructions on this CPU";
    const int producer = partitioner.graph().values[node.inputs[0]].producer;
    const bool is_int8 = contains(partitioner.unit_of(index).nodes, producer) &&
                         kinds_t{kind_t::Dequantize, kind_t::TypeCast}.has(
                             partitioner.graph().nodes[producer].kind());
    // Without VNNI, stock's 8-bit products saturate.
    if (is_int8 && (cpu_has(dnnl_cpu_isa_avx2_vnni) || cpu_has(dnnl_cpu_isa_avx512_core_vnni)))
        return "stock has exact 8-bit dot products on this CPU";
    return nullptr;
}

/// The ops of the free groups in which Graft can run every op.
std::vector<bool> supported_ops(partitioner_t &partitioner) {
    const graph_t &graph = partitioner.graph();
    const auto facts_of = [&](int value) {
        const logical_tensor_t &declared = graph.values[value].declared;
        return value_facts_t{declared.data_type, declared.ndims};
    };
    std::vector<bool> supported(graph.nodes.size(), false);
    for (const int group : partitioner.free_groups()) {
        const indices_t &nodes = partitioner.groups().members(group);
        const op_t *obstacle = nullptr;
        for (const int node : nodes) {
            refusal_t refusal = why_unsupported(graph.nodes[node], facts_of);
            if (refusal == nullptr) refusal = why_stock_is_faster(partitioner, node);
            if (refusal == nullptr) continue;
            partitioner.leave(node, refusal);
            if (obstacle != nullptr) continue;
            obstacle = graph.nodes[node].op.get();
            log("leaves ", *obstacle,
                nodes.size() > 1 ? " and the ops that stock fuses with it: " : ": ", refusal);
        }
        for (const int node : nodes) {
            supported[node] = obstacle == nullptr;
            if (obstacle != nullptr)
                partitioner.leave(node, text("stock fuses it with ", *obstacle));
        }
    }
    return supported;
}

/// A tensor between two of stock's partitions is a port there, and may take any shape at compile.
/// That must not change because Graft has merged the two.
graph_t mergeable_subgraph(const partitioner_t &partitioner, const indices_t &nodes) {
    const graph_t &whole = partitioner.graph();
    std::vector<size_t> former_ports;
    for (const int node : nodes)
        for (const int output : whole.nodes[node].outputs)
            if (whole.escapes(output, span_of(partitioner.unit_of(node).nodes)))
                former_ports.push_back(whole.values[output].declared.id);
    const graph_t part = whole.subgraph(span_of(nodes));
    graph_t graph = part.subgraph(part.canonical_order());
    for (value_t &value : graph.values)
        if (contains(former_ports, value.declared.id))
            value.declared.ndims = DNNL_GRAPH_UNKNOWN_NDIMS;
    return graph;
}

class native_backend_t final : public backend_t {
public:
    std::string_view name() const override { return "graft"; }

    void claim(partitioner_t &partitioner) const override {
        const graph_t &graph = partitioner.graph();
        groups_t &groups = partitioner.groups();
        const std::vector<bool> supported = supported_ops(partitioner);
        std::vector<const char *> pattern_at(graph.nodes.size(), nullptr);
        if (partitioner.fuses()) {
            matcher_t(graph, groups, supported, matcher_t::scope_t::graph)
                .cover(
                    patterns(), [](const pattern_t &, const match_t &) { return refusal_t{}; },
                    [&](const pattern_t &pattern, const match_t &match) {
                        pattern_at[match.nodes[0]] = pattern.name;
                    });
            attach_views(graph, groups, supported);
        }

        for (const int group : partitioner.free_groups()) {
            const indices_t &nodes = groups.members(group);
            const auto make_compilable = [&] {
                return std::make_shared<native_compilable_t>(mergeable_subgraph(partitioner, nodes),
                                                             partitioner.has_stock());
            };
            if (!supported[nodes[0]]) {
                const auto is_known = [&](int node) { return is_known_kind(graph.nodes[node]); };
                if (nodes.size() == 1 || !std::ranges::all_of(nodes, is_known)) continue;
                if (partitioner.has_stock() && breaks_stock_fusion(graph, span_of(nodes)))
                    partitioner.take(group, *this, make_compilable());
                else
                    partitioner.stand_by(group, make_compilable());
                continue;
            }
            std::string names;
            for (const int node : nodes)
                if (pattern_at[node])
                    names.append(names.empty() ? "" : ",").append(pattern_at[node]);
            partitioner.take(group, *this, make_compilable(), std::move(names));
        }
    }
};

} // namespace

std::shared_ptr<const backend_t> make_native_backend() {
    return std::make_shared<native_backend_t>();
}

} // namespace graft
