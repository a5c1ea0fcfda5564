// Matrix products in floats.
#include "provider/lowering/products.hpp"

#include <cmath>

#include "base/failure.hpp"
#include "kernels/quantization/weight_quantizer.hpp"
#include "provider/lowering/idioms.hpp"

namespace graft::provider {
namespace {

/// `fpmath` = `any` rounds so many inputs together, and a group has to hold whole blocks.
constexpr int64_t block_depth = 32;

struct weight_format_t {
    int64_t bits;
    int64_t group;
};

/// Models come without sample inputs, so 4 bits get the shortest groups that there are.
weight_format_t format_for(int64_t bits, int64_t depth, int64_t cols) {
    // The errors of a head go straight into the logits. BERT's vocabulary is a little larger.
    constexpr int64_t least_vocabulary = 30'000;
    if (depth % block_depth != 0) return {8, depth};
    if (bits == 4 && cols < least_vocabulary) return {4, block_depth};
    int64_t group = 4 * block_depth;
    while (depth % group != 0)
        group -= block_depth;
    return {8, group};
}

/// As [N, K], from codes that are made when the node is first lowered.
term_t compressed(const call_t &call, size_t input, const tensor_t &matrix) {
    builder_t &b = call.b;
    const int64_t depth = matrix.dims[0];
    const int64_t cols = matrix.dims[1];
    const weight_format_t format = format_for(b.options().weight_bits, depth, cols);
    const terms_t parts = b.derived("codes", [&] {
        const dims_t grid = {cols, depth / format.group};
        const auto codes =
            host_tensor_t::allocate(format.bits == 4 ? dnnl_u4 : dnnl_u8, {cols, depth});
        const auto scales = host_tensor_t::allocate(dnnl_bf16, grid);
        const auto zero_points = host_tensor_t::allocate(dnnl_u8, grid);
        quantize_weights({.matrix = {.type = matrix.type,
                                     .depth = depth,
                                     .cols = cols,
                                     .depth_stride = matrix.strides[0],
                                     .col_stride = matrix.strides[1]},
                          .weights = call[input]->stored->tensor.data.get(),
                          .bits = format.bits,
                          .group = format.group,
                          .codes = codes.data.get(),
                          .scales = scales.data.get(),
                          .zero_points = zero_points.data.get()},
                         b.threads());
        call.supersede(input);
        return std::vector{codes, scales, zero_points};
    });
    return b.op(ops::DynamicDequantize, parts,
                {{attr_t::qtype, std::string("per_group")},
                 {attr_t::group_shape, integers_t{1, format.group}}},
                widened(matrix.type));
}

/// Attention fuses a factor on its scores, and not one on its queries or keys.
term_t matmul(const call_t &call) {
    const scaled_t left = without_factor(call[0]);
    const scaled_t right = without_factor(call[1]);
    // Factors near one cannot bring the product out of range on the way.
    constexpr float widest_factor = 1024;
    const auto is_mild = [](const scaled_t &side) {
        return std::abs(side.factor) <= widest_factor && std::abs(side.factor) >= 1 / widest_factor;
    };
    if (call[1]->stored != nullptr || !is_mild(left) || !is_mild(right))
        return times_weights(call, call[0], 1);
    return call.b.scale(multiply_matrices(call.b, left.tensor, right.tensor),
                        left.factor * right.factor);
}

term_t scaled_product(const call_t &call) {
    const term_t source = call.flag("transA") ? flip(call.b, call[0]) : call[0];
    return call.b.scale(times_weights(call, source, 1, call.flag("transB")),
                        call.number("alpha", 1));
}

term_t gemm(const call_t &call) {
    require(call[0]->rank() == 2 && call[1]->rank() == 2, "its operands ", to_text(call[0]->dims),
            " and ", to_text(call[1]->dims), " are not both matrices");
    const term_t product = scaled_product(call);
    const float beta = call.number("beta", 1);
    if (!call.has_input(2) || beta == 0) return product;
    const term_t result = plus_bias(call.b, product, call.b.scale(call[2], beta));
    require(result->dims == product->dims, "its addend is larger than ", to_text(product->dims));
    return result;
}

refusal_t why_not_fused_matmul(const node_view_t &node) {
    return node.flag("transBatchA") || node.flag("transBatchB") ? "it moves a batch axis" : nullptr;
}

} // namespace

term_t multiply_matrices(builder_t &b, term_t source, term_t weights, bool transposes_weights) {
    // The core has no product without terms. One term of zero gives the same sums.
    if (source->rank() > 0 && weights->rank() > 0 && source->dim(-1) == 0) {
        const auto with_one_term = [&](term_t operand, int64_t axis) {
            require(operand->dims[axis] == 0, "its operands differ in depth");
            dims_t dims = operand->dims;
            dims[axis] = 1;
            return b.filled(0, operand->type, dims);
        };
        const int64_t from_end = transposes_weights || weights->rank() == 1 ? 1 : 2;
        source = with_one_term(source, source->rank() - 1);
        weights = with_one_term(weights, weights->rank() - from_end);
    }
    return b.op(ops::MatMul, {source, weights}, {{attr_t::transpose_b, transposes_weights}});
}

term_t times_weights(const call_t &call, term_t source, size_t input, bool is_transposed) {
    const term_t weights = call[input];
    if (call.b.options().weight_bits != 0 && call.constant(input) != nullptr &&
        weights->rank() == 2) {
        const tensor_t matrix = is_transposed ? weights->flipped() : tensor_t(*weights);
        if (matrix.dims[0] >= block_depth && !matrix.empty())
            return multiply_matrices(call.b, source, compressed(call, input, matrix), true);
    }
    return multiply_matrices(call.b, source, weights, is_transposed);
}

term_t plus_bias(builder_t &b, term_t term, term_t bias) {
    return bias == nullptr ? term : b.op(ops::Add, {term, bias});
}

term_t flip(builder_t &b, term_t matrices) {
    dims_t order = identity_order(matrices->rank());
    if (order.size() >= 2) std::swap(order.end()[-1], order.end()[-2]);
    return b.transpose(matrices, order);
}

lowerings_t product_lowerings() {
    return {
        {.op = "MatMul", .lower = matmul, .work = work_t::product},
        {.op = "Gemm",
         .lower = gemm,
         .attributes = {"alpha", "beta", "transA", "transB"},
         .work = work_t::product},
        {.op = "com.microsoft.FusedMatMul",
         .lower = scaled_product,
         .attributes = {"alpha", "transA", "transB", "transBatchA", "transBatchB"},
         .work = work_t::product,
         .why_not = why_not_fused_matmul},
    };
}

} // namespace graft::provider
