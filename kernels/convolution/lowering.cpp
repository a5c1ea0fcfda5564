#include "kernels/convolution/lowering.hpp"

#include "kernels/convolution/direct_kernel.hpp"
#include "kernels/convolution/inverted_residual_kernel.hpp"
#include "kernels/convolution/narrow_kernel.hpp"
#include "kernels/convolution/planar_kernels.hpp"
#include "kernels/convolution/pooling_kernel.hpp"
#include "kernels/convolution/transposed_kernel.hpp"
#include "kernels/convolution/winograd_kernel.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

bool is_dense_in(data_type_t type, const tensor_t &tensor) {
    const tensor_t dense{.type = type,
                         .dims = tensor.dims,
                         .strides = dense_strides(tensor.dims),
                         .buffer = 0,
                         .offset = tensor.offset};
    return tensor.same_layout(dense);
}

bool has_contiguous_channels_in(data_type_t type, const tensor_t &tensor) {
    return tensor.type == type && (tensor.stride(-1) == 1 || tensor.dim(-1) == 1);
}

/// Replaces the tensor with a dense copy in that type.
refusal_t stage(context_t &context, kernel_list_t &kernels, data_type_t type, tensor_t &tensor) {
    const tensor_t given = tensor;
    tensor = context.temporary(type, given.dims);
    return emit_copy(context, kernels, given, tensor);
}

/// Copies them if their taps, or their outputs, are not evenly spaced.
refusal_t stage_weights(context_t &context, kernel_list_t &kernels, convolution_t &problem) {
    tensor_t &weights = problem.filter.weights;
    if (weights.rank() == 3) return nullptr;
    if (const refusal_t refusal = stage(context, kernels, weights.type, weights)) return refusal;
    weights = weights.reshaped(problem.filter_shape(weights.size())).value();
    return nullptr;
}

/// Copies it unless it has that type, and contiguous channels.
refusal_t stage_source(context_t &context, kernel_list_t &kernels, data_type_t type,
                       convolution_t &problem) {
    tensor_t &source = problem.source;
    // An axis of size one may come with any stride, so a dense source gets the usual ones.
    if (is_dense_in(type, source))
        source.strides = dense_strides(source.dims);
    else if (!has_contiguous_channels_in(type, source))
        return stage(context, kernels, type, source);
    return nullptr;
}

/// Nothing if the convolution is in f32.
std::optional<dot_operands_t> narrow_operands_of(const context_t &context, const indices_t &nodes,
                                                 int node, const convolution_t &problem) {
    const filter_t &filter = problem.filter;
    // These work channel by channel, and have no dot products.
    if (filter.is_depthwise() || filter.has_narrow_groups()) return std::nullopt;
    dot_operands_t operands{.source = problem.source.type,
                            .weights = filter.weights.type,
                            .fpmath = context.graph.settings.fpmath};
    const operand_origin_t source = trace_source(context.graph, nodes, node);
    const operand_origin_t weights = trace_weights(context.graph, nodes, node);
    if (has_exact_sums(context, source, weights, filter.taps() * filter.inputs()))
        operands.source = context.tensors[source.value].type;
    const simd::arithmetic_t arithmetic = choose_dot(operands).arithmetic;
    // With so few outputs, gathering the windows would take longer than multiplying them in f32.
    const bool is_thin = filter.outputs() / filter.groups <= panel_cols() / 4;
    if (arithmetic == simd::arithmetic_t::f32 ||
        (arithmetic == simd::arithmetic_t::bf16 && is_thin))
        return std::nullopt;
    return operands;
}

/// They read a source in f32, except that the depthwise one widens bf16 and plain codes itself.
data_type_t type_for_f32_kernels(const context_t &context, const operand_origin_t &source,
                                 const convolution_t &problem) {
    if (!problem.filter.is_depthwise()) return dnnl_f32;
    if (has_plain_codes(context, source)) return context.tensors[source.value].type;
    return problem.source.type == dnnl_bf16 ? dnnl_bf16 : dnnl_f32;
}

/// The kernel runs no row program. If it cannot finish the job, it leaves its sums in a temporary,
/// and the epilogue is a kernel of its own.
refusal_t emit_winograd(context_t &context, kernel_list_t &kernels, const convolution_t &problem,
                        int64_t tile) {
    if (const std::optional<finishing_t> finishing = finishing_of(context, problem.followed_sums()))
        return emit<winograd_kernel_t>(context, kernels, problem, *finishing, tile);

    const tensor_t sums =
        context.temporary(dnnl_f32, permuted(context.tensors[problem.sum].dims, problem.order));
    const finishing_t plain{.result = sums.reshaped({problem.pixels(), sums.dim(-1)}).value()};
    if (const refusal_t refusal = emit<winograd_kernel_t>(context, kernels, problem, plain, tile))
        return refusal;
    program_builder_t builder(context.machine);
    const program_builder_t::term_t sum =
        builder.load(sums.transposed(inverse_permutation(problem.order)));
    if (const refusal_t refusal = add_epilogue(context, problem, builder, sum)) return refusal;
    if (builder.domain() != context.tensors[problem.sum].dims)
        return "an operand would enlarge the result";
    return emit<rows_kernel_t>(context, kernels, "rows", builder);
}

} // namespace

refusal_t lower_convolution(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = *std::ranges::find(match.nodes, kind_t::Convolution,
                                        [&](int each) { return context.op(each).kind; });
    convolution_t problem;
    if (const refusal_t refusal = describe_convolution(context, match.nodes, node, problem))
        return refusal;
    std::optional<dot_operands_t> narrow = narrow_operands_of(context, match.nodes, node, problem);
    // Winograd saves more than bf16 does on vectors, but only a source in f32 is worth taking that
    // way.
    const bool has_matrix_unit = narrow && choose_dot(*narrow).is_matrix_unit();
    const int64_t tile = has_matrix_unit ? 0 : winograd_kernel_t::best_tile(context, problem);
    if (tile != 0 && problem.source.type == dnnl_f32) narrow.reset();
    // Each block of outputs would round the source anew, while the unit falls asleep.
    const bool has_several_blocks =
        problem.filter.outputs() / problem.filter.groups > matrix_unit_nc;
    if (has_matrix_unit && narrow->source == dnnl_f32 && has_several_blocks)
        narrow->source = dnnl_bf16;

    const operand_origin_t origin = trace_source(context.graph, match.nodes, node);
    const data_type_t type =
        narrow ? narrow->source : type_for_f32_kernels(context, origin, problem);
    if (!is_float(type)) {
        problem.source = context.tensors[origin.value].transposed(problem.order);
        problem.source_quantization = quantization_of(context, origin.dequantizer());
    } else if (origin.is_quantized()) {
        if (const refusal_t refusal = lower_rows(context, {origin.ops}, kernels)) return refusal;
    }
    if (const refusal_t refusal = stage_weights(context, kernels, problem)) return refusal;
    const bool may_be_planar = !narrow && tile == 0 && is_float(type);
    if (may_be_planar && emit_planar_convolution(context, kernels, problem) == nullptr)
        return nullptr;
    if (const refusal_t refusal = stage_source(context, kernels, type, problem)) return refusal;

    if (narrow)
        return emit<narrow_convolution_kernel_t>(context, kernels, std::move(problem), *narrow);
    if (tile != 0) return emit_winograd(context, kernels, problem, tile);
    return emit<direct_kernel_t>(context, kernels, std::move(problem));
}

refusal_t lower_transposed_convolution(context_t &context, const match_t &match,
                                       kernel_list_t &kernels) {
    const int node = *std::ranges::find(match.nodes, kind_t::ConvTranspose,
                                        [&](int each) { return context.op(each).kind; });
    convolution_t problem;
    refusal_t refusal = describe_convolution(context, match.nodes, node, problem);
    if (!refusal) refusal = stage_weights(context, kernels, problem);
    if (!refusal) refusal = stage_source(context, kernels, dnnl_f32, problem);
    return refusal ? refusal : emit_transposed_convolution(context, kernels, std::move(problem));
}

refusal_t lower_inverted_residual(context_t &context, const match_t &match,
                                  kernel_list_t &kernels) {
    std::array<convolution_t, inverted_residual_kernel_t::stages> problems;
    size_t described = 0;
    for (const int node : match.nodes) {
        if (context.op(node).kind != kind_t::Convolution) continue;
        convolution_t &problem = problems.at(described);
        if (const refusal_t refusal = describe_convolution(context, match.nodes, node, problem))
            return refusal;
        ++described;
    }
    convolution_t &expand = problems[inverted_residual_kernel_t::expand];
    if (const refusal_t refusal = stage_weights(context, kernels, expand)) return refusal;
    if (const refusal_t refusal = stage_source(context, kernels, dnnl_f32, expand)) return refusal;
    return emit<inverted_residual_kernel_t>(context, kernels, std::move(problems));
}

refusal_t lower_pooling(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    const window_t window = window_of(op, context.input(node, 0).dims);
    const dims_t order = channels_last(op, window.rank + 2);
    tensor_t source = context.input(node, 0).transposed(order);
    const tensor_t result = context.output(node).transposed(order);
    if (source.empty()) return "an input is empty and the result is not";
    if (emit_planar_pooling(context, kernels, op, window, source, result) == nullptr)
        return nullptr;
    if (!has_contiguous_channels_in(dnnl_f32, source))
        if (const refusal_t refusal = stage(context, kernels, dnnl_f32, source)) return refusal;
    const tensor_t pooled =
        is_dense_in(dnnl_f32, result) ? result : context.temporary(dnnl_f32, result.dims);
    if (const refusal_t refusal =
            emit<pooling_kernel_t>(context, kernels, op, window, source, pooled))
        return refusal;
    return emit_copy(context, kernels, pooled, result);
}

} // namespace graft
