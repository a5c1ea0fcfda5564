#include "backend/stock/stock_filter.hpp"

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "backend/stock/stock_api.hpp"
#include "graph/op_definition.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

/// Stock's filter is quadratic, so it sees a large graph a window at a time.
constexpr size_t window_ops = 384;
/// What it finds this near the end of a window may be a fusion cut short, and is left for the next.
constexpr size_t margin_ops = 96;

template <class... Cases>
struct overloaded_t : Cases... {
    using Cases::operator()...;
};

stock_handle_t<dnnl_graph_graph> make_graph(const graph_settings_t &settings) {
    dnnl_graph_graph_t created = nullptr;
    GRAFT_CALL_STOCK(graph_create, &created, settings.engine_kind);
    stock_handle_t<dnnl_graph_graph> graph(created);
    GRAFT_CALL_STOCK(graph_set_fpmath_mode, created, settings.fpmath,
                     settings.fpmath_applies_to_int ? 1 : 0);
    return graph;
}

/// Always through a new handle: copies of a stock op share their links with every graph they are
/// in.
void add_op(dnnl_graph_graph_t graph, const op_t &op) {
    dnnl_graph_op_t created = nullptr;
    GRAFT_CALL_STOCK(op_create, &created, op.id, static_cast<dnnl_graph_op_kind_t>(op.kind),
                     op.name.c_str());
    const stock_handle_t<dnnl_graph_op> owner(created);
    for (const logical_tensor_t &input : op.inputs)
        GRAFT_CALL_STOCK(op_add_input, created, &input);
    for (const logical_tensor_t &output : op.outputs)
        GRAFT_CALL_STOCK(op_add_output, created, &output);

    for (const auto &[attribute, value] : op.attributes) {
        const auto name = static_cast<dnnl_graph_op_attr_t>(attribute);
        // Stock takes no null pointer, even for an empty list.
        const auto set_floats = [&](std::span<const float> list, float none = 0) {
            GRAFT_CALL_STOCK(op_set_attr_f32, created, name, list.empty() ? &none : list.data(),
                             list.size());
        };
        const auto set_integers = [&](std::span<const int64_t> list, int64_t none = 0) {
            GRAFT_CALL_STOCK(op_set_attr_s64, created, name, list.empty() ? &none : list.data(),
                             list.size());
        };
        std::visit(overloaded_t{[&](float number) { set_floats({&number, 1}); },
                                [&](int64_t number) { set_integers({&number, 1}); },
                                [&](const std::vector<float> &list) { set_floats(list); },
                                [&](const std::vector<int64_t> &list) { set_integers(list); },
                                [&](bool flag) {
                                    const uint8_t byte = flag ? 1 : 0;
                                    GRAFT_CALL_STOCK(op_set_attr_bool, created, name, &byte, 1);
                                },
                                [&](const std::string &word) {
                                    GRAFT_CALL_STOCK(op_set_attr_str, created, name, word.c_str(),
                                                     word.size() + 1);
                                }},
                   value);
    }
    GRAFT_CALL_STOCK(add_op, graph, created);
}

/// Whether Graft's table allows the op, and stock's schemas may not.
bool may_be_beyond_stock(const op_t &op) {
    constexpr types_t rare_types = {dnnl_s32, dnnl_s64, dnnl_boolean};
    const auto is_rare = [&](const logical_tensor_t &tensor) {
        return rare_types.has(tensor.data_type);
    };
    return (std::ranges::any_of(op.inputs, is_rare) || std::ranges::any_of(op.outputs, is_rare)) &&
           takes_declared_types(op) && find_definition(op.kind)->knows_attributes(op);
}

/// An op that stock lacks still has to keep its place in the graph.
void add_op_or_wildcard(dnnl_graph_graph_t graph, const op_t &op) {
    try {
        if (!kinds_t::is_extra(op.kind)) return add_op(graph, op);
    } catch (const failure_t &) {
        if (!may_be_beyond_stock(op)) throw;
    }
    add_op(graph, {.id = op.id, .name = op.name, .inputs = op.inputs, .outputs = op.outputs});
}

std::vector<stock_handle_t<dnnl_graph_partition>> partitions_of(dnnl_graph_graph_t graph,
                                                                bool fuse) {
    GRAFT_CALL_STOCK(graph_finalize, graph);
    GRAFT_CALL_STOCK(graph_filter, graph,
                     fuse ? dnnl_graph_partition_policy_fusion : dnnl_graph_partition_policy_debug);
    size_t count = 0;
    GRAFT_CALL_STOCK(graph_get_partition_num, graph, &count);
    std::vector<dnnl_graph_partition_t> handles(count);
    std::vector<stock_handle_t<dnnl_graph_partition>> partitions;
    partitions.reserve(count);
    if (count > 0) GRAFT_CALL_STOCK(graph_get_partitions, graph, count, handles.data());
    for (dnnl_graph_partition_t handle : handles)
        partitions.emplace_back(handle);
    return partitions;
}

/// Stock's filter crashes on a convolution that has a Dequantize before one operand and no op at
/// all before the other. This lists such operands, so that they can be given one.
void add_lone_operands(const graph_t &graph, const node_t &node,
                       const std::unordered_set<int> &members,
                       std::vector<logical_tensor_t> &operands) {
    if (node.kind() != kind_t::Convolution) return;
    for (const size_t side : {0, 1}) {
        const value_t &own = graph.values[node.inputs[side]];
        const value_t &other = graph.values[node.inputs[1 - side]];
        if (!members.contains(own.producer) && members.contains(other.producer) &&
            kinds_t{kind_t::Dequantize, kind_t::TypeCast}.has(graph.nodes[other.producer].kind()) &&
            std::ranges::count(operands, own.declared.id, &logical_tensor_t::id) == 0)
            operands.push_back(own.declared);
    }
}

std::vector<stock_unit_t> filter_window(const graph_t &graph, std::vector<int> window, bool fuse) {
    std::ranges::sort(window, {}, [&](int node) { return graph.nodes[node].arrival; });
    const std::unordered_set<int> members(window.begin(), window.end());
    std::unordered_map<size_t, int> node_by_id;
    const auto stock_graph = make_graph(graph.settings);

    // A Wildcard stands for all that is outside, lest stock fuse away a tensor that is needed
    // there.
    op_t outside{.kind = kind_t::Wildcard, .name = "outside"};
    // Another one produces the operands that must not come from nowhere.
    op_t origin = outside;
    for (const int index : window) {
        const node_t &node = graph.nodes[index];
        add_op_or_wildcard(stock_graph.get(), *node.op);
        node_by_id.emplace(node.op->id, index);
        add_lone_operands(graph, node, members, origin.outputs);
        for (const int output : node.outputs) {
            const value_t &value = graph.values[output];
            const auto inside =
                std::ranges::count_if(value.consumers, [&](int n) { return members.contains(n); });
            if (inside > 0 && (value.is_output || inside < std::ssize(value.consumers)))
                outside.inputs.push_back(value.declared);
        }
    }
    size_t free_id = 0;
    for (op_t *stand_in : {&outside, &origin}) {
        while (node_by_id.contains(free_id))
            ++free_id;
        stand_in->id = free_id;
        ++free_id;
        if (!stand_in->inputs.empty() || !stand_in->outputs.empty())
            add_op(stock_graph.get(), *stand_in);
    }

    std::vector<stock_unit_t> units;
    size_t covered = 0;
    for (auto &partition : partitions_of(stock_graph.get(), fuse)) {
        size_t count = 0;
        uint8_t is_supported = 0;
        GRAFT_CALL_STOCK(partition_get_op_num, partition.get(), &count);
        std::vector<size_t> ids(count);
        GRAFT_CALL_STOCK(partition_get_ops, partition.get(), count, ids.data());
        GRAFT_CALL_STOCK(partition_is_supported, partition.get(), &is_supported);
        if (contains(ids, outside.id) || contains(ids, origin.id)) continue;
        stock_unit_t &unit = units.emplace_back();
        for (const size_t id : ids)
            unit.nodes.push_back(node_by_id.at(id));
        if (is_supported != 0) unit.handle = std::move(partition);
        covered += count;
    }
    if (covered != window.size())
        fail(dnnl_invalid_graph, "oneDNN's filter placed ", covered, " of ", window.size(), " ops");
    return units;
}

/// Stock's fusion passes crash on weights without a spatial axis, and throw on some valid graphs.
/// Where it has no answer, its single ops will do.
std::vector<stock_unit_t> filter_safely(const graph_t &graph, const std::vector<int> &window,
                                        bool fuse) {
    const auto has_flat_weights = [&](int node) {
        const op_t &op = *graph.nodes[node].op;
        return op.kind == kind_t::Convolution && op.inputs[1].ndims >= 0 && op.inputs[1].ndims < 3;
    };
    try {
        if (fuse && std::ranges::none_of(window, has_flat_weights))
            return filter_window(graph, window, true);
    } catch (const stock_exception_t &error) {
        log("stock's fusion passes threw, so its partitions are single ops: ", error.what());
    }
    return filter_window(graph, window, false);
}

} // namespace

indices_t stock_unit_t::inputs(const graph_t &graph) const {
    indices_t values;
    for (const int node : nodes)
        for (const int input : graph.nodes[node].inputs)
            if (!contains(nodes, graph.values[input].producer)) values.push_back(input);
    return values;
}

indices_t stock_unit_t::outputs(const graph_t &graph) const {
    indices_t values;
    for (const int node : nodes)
        for (const int output : graph.nodes[node].outputs)
            if (graph.escapes(output, span_of(nodes))) values.push_back(output);
    return values;
}

std::shared_ptr<const op_t> admit(const op_t &op, dnnl_engine_kind_t engine_kind) {
    try {
        if (!kinds_t::is_extra(op.kind)) add_op(make_graph({.engine_kind = engine_kind}).get(), op);
    } catch (const failure_t &failure) {
        if (!may_be_beyond_stock(op))
            fail(failure.status(), op, " has inputs, outputs, data types or attributes that its ",
                 "kind does not allow; ONEDNN_VERBOSE=check says which");
        validate(op);
    }
    if (kinds_t::is_extra(op.kind)) validate(op);
    const auto copy = std::make_shared<op_t>(op);
    copy->add_defaults();
    return copy;
}

std::vector<stock_unit_t> filter_with_stock(const graph_t &graph, bool fuse) {
    const std::vector<int> order = graph.local_order();
    const size_t limit = graph.settings.engine_kind == dnnl_cpu ? window_ops : order.size();
    std::vector<stock_unit_t> units;
    std::vector<bool> is_placed(order.size(), false);
    std::vector<int> window;
    for (auto next = order.begin(); next != order.end() || !window.empty();) {
        while (window.size() < limit && next != order.end()) {
            window.push_back(*next);
            ++next;
        }
        const std::span<const int> margin =
            std::span(window).last(next == order.end() ? 0 : margin_ops);

        std::vector<stock_unit_t> found = filter_safely(graph, window, fuse);
        const size_t placed_before = units.size();
        const auto place_if = [&](function_ref_t<bool(const stock_unit_t &)> is_final) {
            for (stock_unit_t &unit : found) {
                if (!is_final(unit)) continue;
                for (const int node : unit.nodes)
                    is_placed[node] = true;
                units.push_back(std::move(unit));
            }
        };
        place_if([&](const stock_unit_t &unit) {
            const auto is_ready = [&](int value) {
                const int producer = graph.values[value].producer;
                return producer == no_node || is_placed[producer] || contains(unit.nodes, producer);
            };
            return std::ranges::all_of(unit.nodes, [&](int node) {
                return !contains(margin, node) &&
                       std::ranges::all_of(graph.nodes[node].inputs, is_ready);
            });
        });
        // Should everything hang on the margin, a cut fusion is better than no progress.
        if (units.size() == placed_before) place_if([](const stock_unit_t &) { return true; });
        std::erase_if(window, [&](int node) { return is_placed[node]; });
    }
    return units;
}

} // namespace graft
