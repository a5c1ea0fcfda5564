#include "kernels/rows/any_axis.hpp"

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/rows/column_reduction.hpp"
#include "kernels/rows/column_softmax.hpp"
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

/// For an axis that is too long for anything else. In four passes, each with its vectors along the
/// axes that stay.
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

/// By columns if it can be. Otherwise a row program transposes its blocks on the way in and out.
refusal_t emit_softmax(context_t &context, kernel_list_t &kernels, int node) {
    constexpr int64_t least_row = 16;
    const op_t &op = context.op(node);
    const tensor_t &source = context.input(node, 0);
    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), source.rank());
    const dims_t order = order_ending_in({axis}, source);
    const tensor_t rows = source.transposed(order);
    const bool inf_as_zero =
        op.kind == ops::SoftMax && op.get<std::string>(attr_t::mode) == "inf_as_zero";
    if (!inf_as_zero && (rows.dim(-1) < least_row || rows.stride(-1) != 1)) {
        if (emit_column_softmax(context, kernels, node, axis) == nullptr) return nullptr;
        if (!has_tiles(rows, context.machine))
            return emit_spelled_softmax(context, kernels, node, axis);
    }

    program_builder_t builder(context.machine);
    builder.store(builder.apply(find_definition(op.kind)->function.name, {builder.load(rows)},
                                inf_as_zero ? 1 : 0),
                  context.output(node).transposed(order));
    return emit<rows_kernel_t>(context, kernels, "rows", builder);
}

} // namespace

refusal_t lower_any_axis(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const op_t &op = context.op(match.nodes[0]);
    if (ops::reductions.has(op.kind))
        return emit_reduction(context, kernels, axes_reduction_t::of(context, match.nodes[0]));

    return emit_softmax(context, kernels, match.nodes[0]);
}

} // namespace graft
