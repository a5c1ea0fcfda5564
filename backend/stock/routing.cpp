#include "backend/stock/routing.hpp"

#include "graph/op_classes.hpp"
#include "patterns/support.hpp"

namespace graft {
namespace {

using way_t = route_t::way_t;

enum class direction_t : uint8_t { to_readers, to_producers };

indices_t neighbours_of(const graph_t &graph, int node, direction_t direction) {
    if (direction == direction_t::to_readers)
        return graph.values[graph.nodes[node].outputs[0]].consumers;
    indices_t producers;
    for (const int input : graph.nodes[node].inputs)
        if (!graph.values[input].is_input()) producers.push_back(graph.values[input].producer);
    return producers;
}

/// The nearest op of that kind with only elementwise ops and views on the way to it, or `no_node`.
int nearest(const graph_t &graph, int start, direction_t direction, kind_t wanted) {
    // Twice what the longest known mask takes. It keeps partitioning linear in the graph's size.
    constexpr size_t max_ops_between = 32;
    constexpr kinds_t passable = {ops::elementwise, ops::views};
    indices_t visited = {start};
    for (size_t next = 0; next < visited.size(); ++next) {
        for (const int node : neighbours_of(graph, visited[next], direction)) {
            if (graph.nodes[node].kind() == wanted) return node;
            if (passable.has(graph.nodes[node].kind()) && visited.size() < max_ops_between)
                add_once(visited, node);
        }
    }
    return no_node;
}

/// Whether a SoftMax lies between this product and another. Stock may have put the three in
/// different partitions.
bool is_part_of_attention(const graph_t &graph, int product) {
    for (const direction_t direction : {direction_t::to_readers, direction_t::to_producers}) {
        const int softmax = nearest(graph, product, direction, kind_t::SoftMax);
        if (softmax != no_node && nearest(graph, softmax, direction, kind_t::MatMul) != no_node)
            return true;
    }
    return false;
}

/// The op that dequantizes the value, with only casts and views after it, or `no_node`.
int dequantizer_of(const graph_t &graph, int value) {
    constexpr kinds_t passable = {kind_t::TypeCast, ops::views};
    int node = graph.values[value].producer;
    while (node != no_node && passable.has(graph.nodes[node].kind()))
        node = graph.values[graph.nodes[node].inputs[0]].producer;
    return node != no_node && ops::dequantizers.has(graph.nodes[node].kind()) ? node : no_node;
}

/// Whether it is a convolution whose filter may cover more than one pixel.
bool may_have_window(const graph_t &graph, const node_t &node) {
    const op_t &op = *node.op;
    if (op.kind != kind_t::Convolution) return false;
    // A program need not declare the shape of dequantized weights.
    const int maker = graph.values[node.inputs[1]].producer;
    const bool are_codes = maker != no_node && ops::dequantizers.has(graph.nodes[maker].kind());
    const logical_tensor_t &weights = are_codes ? graph.nodes[maker].op->inputs[0] : op.inputs[1];
    if (weights.ndims < 2) return true;
    const int first_axis = op.get<std::string>(attr_t::weights_format) == "OIX" ? 2 : 0;
    const std::span sizes(weights.dims + first_axis, weights.ndims - 2);
    return std::ranges::any_of(sizes, [](int64_t size) { return size != 1; });
}

/// Null unless stock is the faster on AMX. Graft has no kernel for its f16, and takes up to twice
/// as long over a window in bf16 or in 8 bits.
refusal_t why_stock_multiplies_faster(const cpu_t &cpu, const graph_t &graph,
                                      const indices_t &nodes, int product) {
    if (!cpu.has_amx) return nullptr;
    const node_t &node = graph.nodes[product];
    const int source_maker = dequantizer_of(graph, node.inputs[0]);
    const int weights_maker = dequantizer_of(graph, node.inputs[1]);
    const bool has_window = may_have_window(graph, node);
    if (weights_maker != no_node) {
        // Unless stock fuses both sides, the weights count as compressed.
        const bool fuses_both = contains(nodes, source_maker) && contains(nodes, weights_maker);
        return fuses_both && has_window ? "stock convolves 8-bit values faster on this CPU"
                                        : nullptr;
    }

    const data_type_t type = node.op->inputs[0].data_type;
    if (type == dnnl_f16 && cpu.has_amx_fp16) return "stock multiplies f16 with AMX on this CPU";
    return type == dnnl_bf16 && has_window ? "stock convolves bf16 faster on this CPU" : nullptr;
}

/// Stock goes first if the ops are dense products, each faster on stock, with ordinary post-ops.
route_t route_of_plain_products(const cpu_t &cpu, const graph_t &graph, const indices_t &nodes) {
    constexpr kinds_t post_ops = {ops::unary,        ops::binary,      ops::views,
                                  kind_t::BiasAdd,   kind_t::TypeCast, kind_t::Quantize,
                                  kind_t::Dequantize};
    route_t route;
    for (const int node : nodes) {
        if (post_ops.has(graph.nodes[node].kind())) continue;
        if (!ops::products.has(graph.nodes[node].kind())) return {};
        const refusal_t reason = why_stock_multiplies_faster(cpu, graph, nodes, node);
        if (reason == nullptr || is_part_of_attention(graph, node)) return {};
        route = {way_t::stock_first, node, reason};
    }
    return route;
}

} // namespace

route_t route_of(const cpu_t &cpu, const graph_t &graph, const indices_t &nodes) {
    if (!cpu.has_plain_memory)
        return {way_t::stock, nodes[0], "oneDNN is built for the SYCL runtime"};

    route_t lacking;
    bool runs_any = false;
    for (const int node : nodes) {
        const refusal_t refusal = why_unsupported_as_declared(graph, node);
        // Without an op's shapes, Graft cannot run its neighbours either.
        if (refusal != nullptr && !is_known_kind(graph, node)) return {way_t::stock, node, refusal};
        // Whether an axis is the last may show only at compile, when the rank is known.
        const bool awaits_rank = ops::along_rows.has(graph.nodes[node].kind()) &&
                                 graph.values[graph.nodes[node].inputs[0]].declared.ndims < 0;
        if (refusal == nullptr || awaits_rank) runs_any = true;
        if (refusal != nullptr && lacking.reason == nullptr)
            lacking = {way_t::mixed, node, refusal};
    }
    if (!runs_any) return {way_t::stock, lacking.node, lacking.reason};

    const route_t plain = route_of_plain_products(cpu, graph, nodes);
    return plain.way == way_t::stock_first ? plain : lacking;
}

} // namespace graft
