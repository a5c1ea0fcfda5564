// Every pattern that Graft fuses, in order of preference.
#include "graph/op_classes.hpp"
#include "graph/window.hpp"
#include "kernels/attention/attention_kernel.hpp"
#include "kernels/convolution/lowering.hpp"
#include "kernels/images/group_norm.hpp"
#include "kernels/images/interpolation_kernel.hpp"
#include "kernels/indexing/embedding_kernel.hpp"
#include "kernels/indexing/gather_kernel.hpp"
#include "kernels/indexing/integer_kernel.hpp"
#include "kernels/indexing/slice_update_kernel.hpp"
#include "kernels/matmul/lowering.hpp"
#include "kernels/quantization/quantization.hpp"
#include "kernels/rows/any_axis.hpp"
#include "kernels/rows/rows_kernel.hpp"
#include "kernels/views/views.hpp"
#include "patterns/pattern.hpp"

namespace graft {
namespace {

using namespace ops;

/// softmax(Q K) V. Scale, masks and soft cap are whatever elementwise ops come before the softmax.
pattern_t attention() {
    const formula_t cache = one_of(chain({views, TypeCast}, op(dequantizers)), any());
    const formula_t scores = chain(views, op(MatMul, any(), cache).as("scores")).as("raw");
    const formula_t softmax = op(SoftMax, chain(elementwise, scores)).as("softmax");
    const formula_t probabilities = chain({views, TypeCast}, softmax).as("probabilities");
    return {
        "attention",
        one_of(op(MatMul, probabilities, cache), op(MatMul, any(), probabilities)).as("context"),
        {},
        lower_attention};
}

/// An operand of a product. A kernel reads the codes of a quantized one as they are.
formula_t operand() {
    return one_of(maybe(TypeCast, op(dequantizers)), any());
}

formula_t linear(const formula_t &source) {
    return op(MatMul, source, operand());
}

/// down(activation(x Wg) * x Wu), with any binary op in place of the product.
pattern_t gated_mlp() {
    const formula_t gate = chain(elementwise, linear(operand().as("x")).as("gate"));
    const formula_t up = linear(operand().as("x")).as("up");
    const formula_t hidden = one_of(op(binary, gate, up), op({Subtract, Divide}, up, gate));
    const formula_t narrowed =
        one_of(op(dequantizers, op(quantizers, hidden)), maybe(TypeCast, hidden));
    return {"gated_mlp", linear(narrowed).as("down"), then_any(elementwise), lower_gated_mlp};
}

/// As the projections to queries, keys and values.
pattern_t sibling_matmuls() {
    return {"sibling_matmuls", linear(any()), with_siblings_then_any(elementwise),
            lower_sibling_matmuls};
}

pattern_t matmul() {
    return {"matmul", linear(operand()), then_any(elementwise), lower_matmul};
}

pattern_t embedding() {
    return {"embedding", op(Gather, operand(), any()), {}, lower_embedding};
}

refusal_t is_grouped(const op_t &convolution) {
    return convolution.get<int64_t>(attr_t::groups) > 1 ? nullptr : "it is not depthwise";
}

/// The declared weights as [spatial axes..., I, O], or nothing if their rank is open.
dims_t filter_shape(const op_t &convolution) {
    const dims_t dims = dims_of(convolution.inputs[1]);
    return dims.size() < 3 ? dims_t{} : permuted(dims, outputs_last(convolution, std::ssize(dims)));
}

refusal_t is_pointwise(const op_t &convolution) {
    const dims_t shape = filter_shape(convolution);
    const bool has_window = !shape.empty() && *std::max_element(shape.begin(), shape.end() - 2) > 1;
    return has_window || is_grouped(convolution) == nullptr ? "it is not pointwise" : nullptr;
}

refusal_t is_projection(const op_t &convolution) {
    const dims_t shape = filter_shape(convolution);
    const bool narrows =
        shape.empty() || contains(shape, DNNL_GRAPH_UNKNOWN_DIM) || shape.back() < shape.end()[-2];
    return narrows ? is_pointwise(convolution) : "it has no fewer outputs than inputs";
}

formula_t convolved(const formula_t &source) {
    return op(Convolution, source, operand());
}

/// Expand, depthwise, project. Its residual, if it has one, is the epilogue.
pattern_t inverted_residual() {
    const formula_t expanded = chain(elementwise, convolved(any()).where(is_pointwise));
    const formula_t filtered = chain(elementwise, convolved(expanded).where(is_grouped));
    return {"inverted_residual", convolved(filtered).where(is_projection), then_any(elementwise),
            lower_inverted_residual};
}

/// Two or three layers, added to their own input or to one layer on it.
pattern_t residual_block() {
    const auto layer = [](const formula_t &source) {
        return chain(elementwise, convolved(source));
    };
    const formula_t one = layer(any("x"));
    return {"residual_block", op(Add, layer(one_of(layer(one), one)), one_of(any("x"), one)),
            then_any(elementwise), nullptr};
}

pattern_t convolution() {
    return {"convolution", convolved(operand()), then_any(elementwise), lower_convolution};
}

pattern_t pooling() {
    return {"pooling", op(pools), {}, lower_pooling};
}

pattern_t transposed_convolution() {
    return {"transposed_convolution", op(ConvTranspose), then_any(elementwise),
            lower_transposed_convolution};
}

pattern_t group_norm() {
    return {"group_norm", op(GroupNorm), then_any(elementwise), lower_group_norm};
}

pattern_t interpolation() {
    return {"interpolation", op(Interpolate), then_any(elementwise), lower_interpolation};
}

pattern_t rows() {
    constexpr kinds_t row_ops = {elementwise, along_rows};
    return {"rows", op(row_ops), and_connected(row_ops), lower_rows};
}

/// Reductions and softmaxes that `rows` has left, as they run along other axes than the last.
pattern_t any_axis() {
    return {"any_axis", op({reductions, softmaxes}), {}, lower_any_axis};
}

pattern_t grouped_dequantize() {
    return {"grouped_dequantize", op(DynamicDequantize), {}, lower_grouped_dequantize};
}

/// What a row program cannot hold: s64, and casts between integers and floats.
pattern_t integers() {
    return {"integers", op({binary, Select, TypeCast}), {}, lower_integers};
}

pattern_t gather() {
    return {"gather", op(Gather), {}, lower_gather};
}

pattern_t slice_update() {
    return {"slice_update", op(SliceUpdate), {}, lower_slice_update};
}

pattern_t view() {
    return {"view", op({views, partial_views, assemblies}), {}, lower_view};
}

} // namespace

const pattern_list_t &patterns() {
    static const auto &list = *new pattern_list_t(
        {attention(), gated_mlp(), sibling_matmuls(), matmul(), embedding(), inverted_residual(),
         residual_block(), convolution(), pooling(), transposed_convolution(), group_norm(),
         interpolation(), rows(), any_axis(), grouped_dequantize(), integers(), gather(),
         slice_update(), view()});
    return list;
}

} // namespace graft
