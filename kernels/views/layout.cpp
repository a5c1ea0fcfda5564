#include "kernels/views/layout.hpp"

#include <algorithm>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "graph/window.hpp"

namespace graft {
namespace {

std::optional<tensor_t> rearranged(const op_t &op, const tensor_t &from, const tensor_t &like,
                                   bool backwards) {
    if (from.type != like.type) return std::nullopt;
    if (op.kind != kind_t::StaticTranspose) return from.reshaped(like.dims);
    const dims_t order = transpose_order(op, from.rank());
    return from.transposed(backwards ? inverse_permutation(order) : order);
}

/// Dense, with the axes lying in memory in this order.
dims_t strides_in_order(const dims_t &dims, const dims_t &order) {
    return permuted(dense_strides(permuted(dims, order)), inverse_permutation(order));
}

class planner_t {
public:
    planner_t(context_t &context, std::vector<bool> fixed)
        : context_(context), graph_(context.graph), fixed_(std::move(fixed)) {}

    void plan() {
        for (int node = graph_.node_count() - 1; node >= 0; --node)
            write_through(node);
        for (int node = 0; node < graph_.node_count(); ++node) {
            const int result = graph_.nodes[node].outputs[0];
            if (fixed_[result]) continue;
            if (ops::views.has(graph_.nodes[node].kind())) read_through(node);
            if (ops::windows.has(graph_.nodes[node].kind())) put_channels_last(result, node);
            if (!ops::elementwise.has(graph_.nodes[node].kind())) continue;
            const indices_t &readers = graph_.values[result].consumers;
            const auto window = std::ranges::find_if(readers, [&](int reader) {
                return ops::windows.has(graph_.nodes[reader].kind()) &&
                       graph_.nodes[reader].inputs[0] == result;
            });
            window == readers.end() ? follow_inputs(node) : put_channels_last(result, *window);
        }
    }

private:
    void settle(int value, const std::optional<tensor_t> &place) {
        if (!place || fixed_[value] || graph_.values[value].is_output) return;
        context_.tensors[value] = *place;
        fixed_[value] = true;
    }

    /// Where a result has its place already, whatever feeds it is written straight there.
    void write_through(int node) {
        const node_t &found = graph_.nodes[node];
        if (found.kind() == kind_t::Concat) {
            fixed_[found.outputs[0]] = true;
            for (size_t i = 0; const tensor_t &slice : concat_slices(context_, node))
                if (const int input = found.inputs[i++]; context_.tensors[input].type == slice.type)
                    settle(input, slice);
        } else if (ops::views.has(found.kind()) && fixed_[found.outputs[0]]) {
            settle(found.inputs[0], view_of_result(context_, node, context_.output(node)));
        }
    }

    void read_through(int node) {
        const int result = graph_.nodes[node].outputs[0];
        const std::optional<tensor_t> view = view_of_input(context_, node, context_.input(node, 0));
        if (!view || !graph_.values[result].is_output) {
            settle(result, view);
            return;
        }
        // The user leaves this output's strides to us. If it is all of a temporary, it takes its
        // place.
        const int temporary = view->buffer;
        if (context_.is_port(temporary) || context_.tensors[temporary].size() != view->size())
            return;
        context_.tensors[result] = *view;
        for (tensor_t &tensor : context_.tensors)
            if (tensor.buffer == temporary) tensor.buffer = result;
    }

    /// As a convolution or a pooling likes to read and write.
    void put_channels_last(int value, int window) {
        tensor_t &tensor = context_.tensors[value];
        tensor.strides =
            strides_in_order(tensor.dims, channels_last(context_.op(window), tensor.rank()));
    }

    /// An elementwise result keeps the order that its inputs have in memory, channels-last for one.
    void follow_inputs(int node) {
        tensor_t &result = context_.tensors[graph_.nodes[node].outputs[0]];
        std::optional<dims_t> strides;
        for (const int value : graph_.nodes[node].inputs) {
            const tensor_t &input = context_.tensors[value];
            if (input.dims != result.dims || input.overlaps_itself()) continue;
            if (input.same_layout(result)) return;

            if (!strides) strides = strides_in_order(input.dims, input.memory_order());
        }
        if (strides) result.strides = *strides;
    }

    context_t &context_;
    const graph_t &graph_;
    std::vector<bool> fixed_;
};

} // namespace

std::optional<tensor_t> view_of_input(const context_t &context, int node, const tensor_t &input) {
    return rearranged(context.op(node), input, context.output(node), false);
}

std::optional<tensor_t> view_of_result(const context_t &context, int node, const tensor_t &result) {
    return rearranged(context.op(node), result, context.input(node, 0), true);
}

small_vector_t<tensor_t, 2> concat_slices(const context_t &context, int node) {
    const op_t &op = context.op(node);
    tensor_t slice = context.output(node);
    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), slice.rank());
    small_vector_t<tensor_t, 2> slices;
    for (const int input : context.graph.nodes[node].inputs) {
        slice.dims = context.tensors[input].dims;
        slices.push_back(slice);
        slice.offset += slice.dims[axis] * slice.strides[axis];
    }
    return slices;
}

void assign_layouts(context_t &context, std::vector<bool> fixed) {
    planner_t(context, std::move(fixed)).plan();
}

} // namespace graft
