// Every pattern that Graft fuses, in order of preference.
#include "graph/op_classes.hpp"
#include "kernels/attention/attention_kernel.hpp"
#include "kernels/matmul/lowering.hpp"
#include "kernels/quantization/quantization.hpp"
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

/// Quantized weights stay so until they are in registers.
formula_t linear(const formula_t &source) {
    return op(MatMul, source, one_of(maybe(TypeCast, op(dequantizers)), any()));
}

/// down(activation(x Wg) * x Wu), with any binary op in place of the product.
pattern_t gated_mlp() {
    const formula_t gate = chain(elementwise, linear(any("x")).as("gate"));
    const formula_t up = linear(any("x")).as("up");
    const formula_t hidden = one_of(op(binary, gate, up), op({Subtract, Divide}, up, gate));
    return {"gated_mlp", linear(maybe(TypeCast, hidden)).as("down"), then_any(elementwise),
            lower_gated_mlp};
}

pattern_t matmul() {
    return {"matmul", linear(any()), then_any(elementwise), lower_matmul};
}

pattern_t rows() {
    constexpr kinds_t row_ops = {elementwise, along_rows};
    return {"rows", op(row_ops), and_connected(row_ops), lower_rows};
}

pattern_t grouped_dequantize() {
    return {"grouped_dequantize", op(DynamicDequantize), {}, lower_grouped_dequantize};
}

pattern_t view() {
    return {"view", op({views, Concat}), {}, lower_view};
}

} // namespace

const pattern_list_t &patterns() {
    static const auto &list = *new pattern_list_t(
        {attention(), gated_mlp(), matmul(), rows(), grouped_dequantize(), view()});
    return list;
}

} // namespace graft
