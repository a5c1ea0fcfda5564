#include "kernels/views/layout.hpp"

#include <algorithm>

#include "graph/movement.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "graph/window.hpp"

namespace graft {
namespace {

/// `from` seen through a view op, or `backwards` through its inverse. `like` is the op's other
/// side.
std::optional<tensor_t> rearranged(const op_t &op, const tensor_t &from, const tensor_t &like,
                                   bool backwards) {
    if (from.type != like.type) return std::nullopt;
    if (op.kind != kind_t::StaticTranspose) return from.reshaped(like.dims);
    const dims_t order = transpose_order(op, from.rank());
    return from.transposed(backwards ? inverse_permutation(order) : order);
}

class planner_t {
public:
    planner_t(context_t &context, std::vector<bool> fixed)
        : context_(context), graph_(context.graph), fixed_(std::move(fixed)) {}

    void plan() {
        for (int node = graph_.node_count() - 1; node >= 0; --node)
            write_through(node);
        for (int node = 0; node < graph_.node_count(); ++node)
            place_results(node);
    }

private:
    /// Puts the value there, unless it has its place already or is the user's.
    void settle(int value, const std::optional<tensor_t> &view) {
        if (!view || fixed_[value] || graph_.values[value].is_output) return;
        context_.tensors[value] = *view;
        fixed_[value] = true;
    }

    /// As after attention, where the heads come together again. No strides could describe such a
    /// reshape, so it stays dense and the kernel before it writes transposed.
    bool is_reshape_of_transposed_result(const node_t &node) const {
        const int transpose = graph_.values[node.inputs[0]].producer;
        if (node.kind() != kind_t::StaticReshape || transpose == no_node ||
            graph_.nodes[transpose].kind() != kind_t::StaticTranspose)
            return false;
        int maker = graph_.values[graph_.nodes[transpose].inputs[0]].producer;
        if (maker != no_node && graph_.nodes[maker].kind() == kind_t::StaticReshape)
            maker = graph_.values[graph_.nodes[maker].inputs[0]].producer;
        if (maker == no_node || graph_.nodes[maker].kind() != kind_t::MatMul) return false;

        const std::optional<tensor_t> transposed =
            view_of_input(context_, transpose, context_.input(transpose, 0));
        return transposed && !transposed->reshaped(context_.tensors[node.outputs[0]].dims);
    }

    /// Where a result has its place already, whatever feeds it is written straight there.
    void write_through(int node) {
        const node_t &found = graph_.nodes[node];
        if (ops::assemblies.has(found.kind())) {
            fixed_[found.outputs[0]] = true;
            const auto blocks = blocks_of_result(context_, node);
            for (size_t i = 0; i < blocks.size(); ++i)
                if (context_.input(node, i).type == blocks[i].type)
                    settle(found.inputs[i], blocks[i]);
            return;
        }
        if (is_reshape_of_transposed_result(found)) fixed_[found.outputs[0]] = true;
        if (ops::views.has(found.kind()) && fixed_[found.outputs[0]]) {
            settle(found.inputs[0], view_of_result(context_, node, context_.output(node)));
        }
    }

    /// Lays out the results that have no place yet, now that the op's inputs have theirs.
    void place_results(int node) {
        const node_t &found = graph_.nodes[node];
        if (ops::partial_views.has(found.kind())) {
            for (size_t i = 0; i < found.outputs.size(); ++i)
                if (context_.output(node, i).type == context_.input(node, 0).type)
                    settle(found.outputs[i], partial_view(*found.op, context_.input(node, 0), i));
            return;
        }

        const int result = found.outputs[0];
        if (fixed_[result]) return;
        if (ops::views.has(found.kind())) read_through(node);
        if (kinds_t{ops::windows, ops::ConvTranspose}.has(found.kind()))
            put_channels_last(result, node);
        if (kinds_t{ops::Interpolate, ops::Gather}.has(found.kind())) keep_memory_order(node);
        if (found.kind() == ops::GroupNorm) follow_inputs(node);
        if (!ops::elementwise.has(found.kind())) return;

        const indices_t &readers = graph_.values[result].consumers;
        const auto window = std::ranges::find_if(readers, [&](int reader) {
            return ops::windows.has(graph_.nodes[reader].kind()) &&
                   graph_.nodes[reader].inputs[0] == result;
        });
        if (window == readers.end())
            follow_inputs(node);
        else
            put_channels_last(result, *window);
    }

    /// Leaves the result of a view op in its input's buffer, where strides can express that.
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
        const bool is_all_of_it =
            context_.tensors[temporary].size() == view->size() && !view->overlaps_itself();
        if (context_.is_port(temporary) || !is_all_of_it) return;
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

    /// The op then copies long runs, such as all the channels of a pixel.
    void keep_memory_order(int node) {
        tensor_t &result = context_.tensors[graph_.nodes[node].outputs[0]];
        const tensor_t &source = context_.input(node, 0);
        if (source.rank() == result.rank() && !source.overlaps_itself())
            result.strides = strides_in_order(result.dims, source.memory_order());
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
    std::vector<bool> fixed_; ///< By value: whether it has its buffer and strides for good.
};

} // namespace

std::optional<tensor_t> view_of_input(const context_t &context, int node, const tensor_t &input) {
    return rearranged(context.op(node), input, context.output(node), false);
}

std::optional<tensor_t> view_of_result(const context_t &context, int node, const tensor_t &result) {
    return rearranged(context.op(node), result, context.input(node, 0), true);
}

small_vector_t<tensor_t, 2> blocks_of_result(const context_t &context, int node) {
    const op_t &op = context.op(node);
    tensor_t block = context.output(node);
    if (op.kind == ops::Pad) {
        const auto &pads = op.get<integers_t>(attr_t::pads_begin);
        block.dims = context.input(node, 0).dims;
        for (int64_t axis = 0; axis < block.rank(); ++axis)
            block.offset += pads[axis] * block.strides[axis];
        return {block};
    }

    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), block.rank());
    small_vector_t<tensor_t, 2> blocks;
    for (const int input : context.graph.nodes[node].inputs) {
        block.dims = context.tensors[input].dims;
        blocks.push_back(block);
        block.offset += block.dims[axis] * block.strides[axis];
    }
    return blocks;
}

void assign_layouts(context_t &context, std::vector<bool> fixed) {
    planner_t(context, std::move(fixed)).plan();
}

} // namespace graft
