#include "graph/window.hpp"
#include "kernels/composite/lowering.hpp"
#include "kernels/matmul/lowering.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

/// Appends the kernels of a MatMul that is not in the graph. `tensors` are its operands and result.
refusal_t emit_product(context_t &context, kernel_list_t &kernels,
                       const std::array<tensor_t, 3> &tensors) {
    op_t op{.kind = kind_t::MatMul, .inputs = {{.id = 0}, {.id = 1}}, .outputs = {{.id = 2}}};
    op.add_defaults();
    const std::array ops = {std::make_shared<const op_t>(std::move(op))};
    const graph_t graph = graph_t::link(ops, context.graph.settings);

    // It begins with all the tensors, so that its temporaries get buffers of their own.
    context_t own{graph, context.tensors, context.machine, context.caches_constants};
    own.tensors[graph.nodes[0].inputs[0]] = tensors[0];
    own.tensors[graph.nodes[0].inputs[1]] = tensors[1];
    own.tensors[graph.nodes[0].outputs[0]] = tensors[2];
    const refusal_t refusal = lower_matmul(own, {.nodes = {0}}, kernels);
    context.tensors.insert(context.tensors.end(), own.tensors.begin() + std::ssize(context.tensors),
                           own.tensors.end());
    return refusal;
}

/// Sets `terms` to what each tap makes of each pixel, as [taps..., N, spatial axes..., O].
refusal_t multiply_taps(context_t &context, kernel_list_t &kernels, int node, tensor_t &terms) {
    const op_t &op = context.op(node);
    const int64_t rank = context.input(node, 0).rank();
    const tensor_t source = context.input(node, 0).transposed(channels_last(op, rank));
    const tensor_t filter = context.input(node, 1).transposed(outputs_last(op, rank));
    const int64_t groups = op.get<int64_t>(attr_t::groups);
    const int64_t depth = source.dim(-1) / groups;
    const int64_t pixels = source.size() / source.dim(-1);
    const dims_t taps(filter.dims.begin(), filter.dims.end() - 2);
    const auto by_tap = [&](const dims_t &rest) {
        dims_t dims = taps;
        dims.insert(dims.end(), rest.begin(), rest.end());
        return dims;
    };

    const dims_t source_shape = {pixels, groups, depth};
    std::optional<tensor_t> rows = source.reshaped(source_shape);
    if (!rows) {
        const tensor_t dense = context.temporary(source.type, source.dims);
        if (const refusal_t refusal = emit_copy(context, kernels, source, dense)) return refusal;
        rows = dense.reshaped(source_shape);
    }
    dims_t image = source.dims;
    image.back() = groups * filter.dim(-1);
    terms = context.temporary(dnnl_f32, by_tap(image));

    // The taps and the groups are the batch axes of one product.
    const auto matrices = filter.reshaped(by_tap({groups, depth, filter.dim(-1)}));
    const auto results = terms.reshaped(by_tap({pixels, groups, filter.dim(-1)}));
    if (!rows || !matrices || !results) return "its channels cannot be cut into groups";
    dims_t groups_before_pixels = identity_order(results->rank());
    std::swap(groups_before_pixels.end()[-3], groups_before_pixels.end()[-2]);
    return emit_product(
        context, kernels,
        {rows->transposed({1, 0, 2}), *matrices, results->transposed(groups_before_pixels)});
}

/// Adds the terms of one tap to the pixels that it reaches. Both are [N, spatial axes..., O].
refusal_t add_tap(const context_t &context, kernel_list_t &kernels, const window_t &window,
                  const dims_t &tap, tensor_t terms, tensor_t sums) {
    for (int64_t i = 0; i < window.rank; ++i) {
        const window_axis_t &along = std::span(window.axes).last(window.rank)[i];
        const int64_t axis = i + 1; // The batch comes first.
        // Source pixel p lands on p * stride + shift.
        const int64_t shift = along.first_input(0) + tap[i] * along.dilation;
        const int64_t begin = ceil_div(std::max<int64_t>(-shift, 0), along.stride);
        const int64_t room = std::max<int64_t>(along.input - shift, 0);
        const int64_t end = std::min(ceil_div(room, along.stride), along.output);
        if (begin >= end) return nullptr;

        terms.offset += begin * terms.strides[axis];
        terms.dims[axis] = end - begin;
        sums.offset += (begin * along.stride + shift) * sums.strides[axis];
        sums.dims[axis] = end - begin;
        sums.strides[axis] *= along.stride;
    }
    program_builder_t builder(context.machine);
    builder.store(builder.apply("add", {builder.load(sums), builder.load(terms)}), sums);
    return emit<rows_kernel_t>(context, kernels, "overlap_add", builder);
}

} // namespace

refusal_t lower_transposed_convolution(context_t &context, const match_t &match,
                                       kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    const window_t window =
        window_of_transposed(op, context.input(node, 0).dims, context.input(node, 1).dims);
    tensor_t terms;
    if (const refusal_t refusal = multiply_taps(context, kernels, node, terms)) return refusal;

    const tensor_t result = context.output(node).transposed(channels_last(op, window.rank + 2));
    const bool sums_in_place = result.type == dnnl_f32 && result.stride(-1) == 1;
    const tensor_t sums = sums_in_place ? result : context.temporary(dnnl_f32, result.dims);
    const tensor_t zero = context.literal(dnnl_f32, std::vector{0.0F});
    const tensor_t bias = op.inputs.size() > 2
                              ? context.input(node, 2).reshaped({result.dim(-1)}).value_or(zero)
                              : zero;
    if (const refusal_t refusal = emit_copy(context, kernels, bias, sums)) return refusal;

    const dims_t kernel = window.list(&window_axis_t::kernel);
    const dims_t tap_strides = dense_strides(kernel);
    for (int64_t number = 0; number < window.taps(); ++number) {
        dims_t tap;
        tensor_t own_terms = terms;
        for (int64_t i = 0; i < window.rank; ++i) {
            tap.push_back(number / tap_strides[i] % kernel[i]);
            own_terms.offset += tap[i] * own_terms.strides[0];
            own_terms = own_terms.sliced(0);
        }
        if (const refusal_t refusal = add_tap(context, kernels, window, tap, own_terms, sums))
            return refusal;
    }
    return emit_copy(context, kernels, sums, result);
}

} // namespace graft
