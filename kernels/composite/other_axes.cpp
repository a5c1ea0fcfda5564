// Reductions, softmaxes and norms along other axes than the last.
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "graph/window.hpp"
#include "kernels/composite/lowering.hpp"
#include "kernels/rows/column_reduction.hpp"
#include "kernels/rows/region.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

/// The order in which `last` follow the other axes. They keep the order that they have in memory.
dims_t order_ending_in(const dims_t &last, const tensor_t &tensor) {
    dims_t order;
    for (int64_t axis = 0; axis < tensor.rank(); ++axis)
        if (!contains(last, axis)) order.push_back(axis);
    for (const int64_t axis : tensor.memory_order())
        if (contains(last, axis)) order.push_back(axis);
    return order;
}

/// The tensor with its last axes as one, if that is contiguous.
std::optional<tensor_t> as_contiguous_rows(const tensor_t &tensor, int64_t last_axes) {
    dims_t shape(tensor.dims.begin(), tensor.dims.end() - last_axes);
    shape.push_back(product({tensor.dims.end() - last_axes, tensor.dims.end()}));
    const std::optional<tensor_t> rows = tensor.reshaped(shape);
    return rows && (rows->stride(-1) == 1 || rows->dim(-1) == 1) ? rows : std::nullopt;
}

/// Sets `rows` to the tensor with those axes as one contiguous last axis. If its strides do not
/// allow that it is copied, which transposes whole tiles where a row program would gather elements.
refusal_t stage_rows(context_t &context, kernel_list_t &kernels, const tensor_t &tensor,
                     const dims_t &axes, tensor_t &rows) {
    if (tensor.empty()) return "its source is empty";
    dims_t order = order_ending_in(axes, tensor);
    tensor_t view = tensor.transposed(order);
    const std::optional<tensor_t> in_place = as_contiguous_rows(view, std::ssize(axes));
    if (in_place) {
        rows = *in_place;
        return nullptr;
    }
    // With the longest axis last, the tiles of the copy are full.
    std::ranges::stable_sort(std::span(order.data(), order.size()).last(axes.size()), {},
                             [&](int64_t axis) { return tensor.dims[axis]; });
    view = tensor.transposed(order);
    const tensor_t dense = context.temporary(dnnl_f32, view.dims);
    rows = as_contiguous_rows(dense, std::ssize(axes)).value_or(dense);
    return emit_copy(context, kernels, view, dense);
}

/// Reduces the axes that lie outside a kept one in memory, if the fastest is reduced too. What is
/// left of the problem then has contiguous rows.
refusal_t reduce_outer_axes(context_t &context, kernel_list_t &kernels, axes_reduction_t &problem) {
    const tensor_t &source = problem.source;
    const dims_t order = source.memory_order();
    const auto is_kept = [&](int64_t axis) {
        return source.dims[axis] > 1 && !contains(problem.axes, axis);
    };
    axes_reduction_t outer{.operation = problem.operation, .source = source};
    dims_t rest = source.dims;
    for (auto axis = std::find_if(order.rbegin(), order.rend(), is_kept); axis != order.rend();
         ++axis) {
        if (!contains(problem.axes, *axis) || rest[*axis] == 1) continue;
        outer.axes.push_back(*axis);
        rest[*axis] = 1;
    }
    // A part of a product may leave the range of f32 where the whole does not.
    if (outer.axes.empty() || problem.operation == "reduce_product") return "it has just one stage";
    outer.result = context.temporary(dnnl_f32, rest);
    outer.result.strides = strides_in_order(rest, order);
    if (const refusal_t refusal = emit_column_reduction(context, kernels, outer)) return refusal;
    problem.source = outer.result;
    return nullptr;
}

refusal_t emit_reduction(context_t &context, kernel_list_t &kernels, axes_reduction_t problem) {
    if (emit_column_reduction(context, kernels, problem) == nullptr) return nullptr;
    if (reduce_outer_axes(context, kernels, problem) == nullptr)
        return emit_reduction(context, kernels, problem);

    tensor_t rows;
    if (const refusal_t refusal = stage_rows(context, kernels, problem.source, problem.axes, rows))
        return refusal;
    dims_t one_per_row = rows.dims;
    one_per_row.back() = 1;
    program_builder_t builder(context.machine);
    builder.store(builder.apply(problem.operation, {builder.load(rows)}),
                  problem.result.reshaped(one_per_row).value_or(problem.result));
    return emit<rows_kernel_t>(context, kernels, "rows", builder);
}

/// Whether a row program can transpose full tiles of these rows, within a block that fits L2.
bool has_tiles(const tensor_t &rows, const machine_t &machine) {
    constexpr int64_t tile_rows = 8;
    if (rows.stride(-1) == 1) return true;
    for (int64_t axis = 0; axis < rows.rank(); ++axis)
        if (rows.strides[axis] == 1 && rows.dims[axis] >= tile_rows)
            return tile_rows * rows.dim(-1) <= machine.l2_block_floats();
    return false;
}

/// In four passes, each with its vectors along the axes that stay.
refusal_t emit_spelled_softmax(context_t &context, kernel_list_t &kernels, int node, int64_t axis) {
    // Copies, since a new temporary moves the context's tensors.
    const tensor_t source = context.input(node, 0);
    const tensor_t result = context.output(node);
    const auto temporary = [&](int64_t length) {
        dims_t dims = source.dims;
        dims[axis] = length;
        tensor_t tensor = context.temporary(dnnl_f32, dims);
        tensor.strides = strides_in_order(dims, source.memory_order());
        return tensor;
    };
    const tensor_t peaks = temporary(1);
    const tensor_t terms = temporary(source.dims[axis]);
    const tensor_t sums = temporary(1);
    const auto shifted = [&](program_builder_t &builder) {
        return builder.apply("subtract", {builder.load(source), builder.load(peaks)});
    };

    program_builder_t exponentials(context.machine);
    exponentials.store(exponentials.apply("exp", {shifted(exponentials)}), terms);
    program_builder_t shares(context.machine);
    const auto sum = shares.load(sums);
    shares.store(context.op(node).kind == ops::SoftMax
                     ? shares.apply("divide", {shares.load(terms), sum})
                     : shares.apply("subtract", {shifted(shares), shares.apply("log", {sum})}),
                 result);

    refusal_t refusal = emit_reduction(context, kernels, {"reduce_max", source, {axis}, peaks});
    if (!refusal) refusal = emit<rows_kernel_t>(context, kernels, "rows", exponentials);
    if (!refusal) refusal = emit_reduction(context, kernels, {"reduce_sum", terms, {axis}, sums});
    return refusal ? refusal : emit<rows_kernel_t>(context, kernels, "rows", shares);
}

/// A row program transposes its blocks on the way in and out, which pays for rows of some length.
refusal_t emit_softmax(context_t &context, kernel_list_t &kernels, int node) {
    constexpr int64_t least_row = 16;
    const op_t &op = context.op(node);
    const tensor_t &source = context.input(node, 0);
    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), source.rank());
    const dims_t order = order_ending_in({axis}, source);
    const tensor_t rows = source.transposed(order);
    const bool inf_as_zero =
        op.kind == ops::SoftMax && op.get<std::string>(attr_t::mode) == "inf_as_zero";
    if (!inf_as_zero && (rows.dim(-1) < least_row || !has_tiles(rows, context.machine)))
        return emit_spelled_softmax(context, kernels, node, axis);

    program_builder_t builder(context.machine);
    builder.store(builder.apply(find_definition(op.kind)->function.name, {builder.load(rows)},
                                inf_as_zero ? 1 : 0),
                  context.output(node).transposed(order));
    return emit<rows_kernel_t>(context, kernels, "rows", builder);
}

/// One axis becomes two, of which the outer has that many elements.
tensor_t with_axis_split(tensor_t tensor, int64_t axis, int64_t parts) {
    tensor = tensor.unsqueezed(axis);
    tensor.dims[axis] = parts;
    tensor.dims[axis + 1] /= parts;
    tensor.strides[axis] = tensor.dims[axis + 1] * tensor.strides[axis + 1];
    return tensor;
}

/// The mean and the variance of each group, as [N, groups].
using group_statistics_t = std::array<tensor_t, 2>;

refusal_t emit_group_statistics(context_t &context, kernel_list_t &kernels, int node,
                                const group_statistics_t &statistics) {
    const tensor_t source = context.input(node, 0);
    const int64_t channels = channel_axis(context.op(node), source.rank());
    const tensor_t grouped = with_axis_split(source, channels, statistics[0].dims[1]);
    dims_t within_group;
    for (int64_t axis = 1; axis < grouped.rank(); ++axis)
        if (axis != channels) within_group.push_back(axis);
    tensor_t rows;
    if (const refusal_t refusal = stage_rows(context, kernels, grouped, within_group, rows))
        return refusal;

    program_builder_t builder(context.machine);
    const auto normalized = builder.apply("layer_norm", {builder.load(rows)},
                                          context.op(node).get<float>(attr_t::epsilon));
    for (const int which : {0, 1})
        builder.store(builder.statistic(normalized, which), statistics[which].unsqueezed(2));
    return emit<rows_kernel_t>(context, kernels, "group_statistics", builder);
}

} // namespace

refusal_t lower_any_axis(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const op_t &op = context.op(match.nodes[0]);
    if (ops::reductions.has(op.kind))
        return emit_reduction(context, kernels, axes_reduction_t::of(context, match.nodes[0]));

    return emit_softmax(context, kernels, match.nodes[0]);
}

refusal_t lower_group_norm(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    if (op.kind != ops::GroupNorm) return "an operand of the epilogue is computed before the norm";
    const tensor_t source = context.input(node, 0);
    const int64_t channels = channel_axis(op, source.rank());
    const int64_t images = source.dims[0];
    const int64_t groups = op.get<int64_t>(attr_t::groups);
    const dims_t by_group = {images, groups};
    const group_statistics_t statistics = {context.temporary(dnnl_f32, by_group),
                                           context.temporary(dnnl_f32, by_group)};
    if (const refusal_t refusal = emit_group_statistics(context, kernels, node, statistics))
        return refusal;
    for (size_t output = 1; output < op.outputs.size(); ++output)
        if (const refusal_t refusal =
                emit_copy(context, kernels, statistics[output - 1], context.output(node, output)))
            return refusal;

    // With a value for each channel, the statistics broadcast against the source as it lies.
    dims_t by_channel(source.dims.size(), 1);
    by_channel[0] = images;
    by_channel[channels] = source.dims[channels];
    const tensor_t means = context.temporary(dnnl_f32, by_channel);
    const tensor_t scales = context.temporary(dnnl_f32, by_channel);
    const auto in_groups = [&](const tensor_t &dense) {
        return dense.reshaped({images, groups, source.dims[channels] / groups}).value_or(dense);
    };
    program_builder_t spreader(context.machine);
    const auto variance = spreader.load(statistics[1].unsqueezed(2));
    spreader.store(spreader.load(statistics[0].unsqueezed(2)), in_groups(means));
    spreader.store(spreader.apply("inverse_root", {variance}, op.get<float>(attr_t::epsilon)),
                   in_groups(scales));
    if (const refusal_t refusal = emit<rows_kernel_t>(context, kernels, "rows", spreader))
        return refusal;

    program_builder_t builder(context.machine);
    const size_t parameters = op.get<bool>(attr_t::use_affine) ? op.inputs.size() - 1 : 0;
    const auto parameter = [&](size_t input) {
        return builder.load(along_channels(op, context.input(node, input), source.dims));
    };
    auto scale = builder.load(scales);
    if (parameters > 0) scale = builder.apply("multiply", {scale, parameter(1)});
    const auto centered = builder.apply("subtract", {builder.load(source), builder.load(means)});
    auto normalized = builder.apply("multiply", {centered, scale});
    if (parameters > 1) normalized = builder.apply("add", {normalized, parameter(2)});

    region_t region(context, builder);
    region.define(context.graph.nodes[node].outputs[0], normalized);
    for (const int follower : span_of(match.nodes).subspan(1))
        if (const refusal_t refusal = region.add(follower)) return refusal;
    region.store_results(span_of(match.nodes));
    return emit<rows_kernel_t>(context, kernels, "group_norm", builder);
}

} // namespace graft
