// Quantize and Dequantize, static or dynamic and of any granularity, in one form.
#pragma once

#include <optional>

#include "kernels/rows/program_builder.hpp"
#include "kernels/simd/narrow_finish.hpp"

namespace graft {

/// Scales and zero points have the rank of the data. Along an axis, each of their elements serves
/// an equal share of it.
struct quantization_t {
    tensor_t scales;
    std::optional<tensor_t> zero_points;

    void for_each(function_ref_t<void(const tensor_t &)> visit) const {
        visit(scales);
        if (zero_points) visit(*zero_points);
    }
    void rearrange(function_ref_t<tensor_t(const tensor_t &)> view) {
        scales = view(scales);
        if (zero_points) zero_points = view(*zero_points);
    }
};

/// Gives a buffer to the scales and zero points that are attributes. `quantization_of` needs them.
void add_quantization_literals(context_t &context);

quantization_t quantization_of(const context_t &context, int node);

/// Where an operand of a product comes from: it is the product's own input, or the codes that a
/// chain of ops dequantizes into it.
struct operand_origin_t {
    int value;
    indices_t ops; ///< That chain, from the dequantizer on.

    bool is_quantized() const { return !ops.empty(); }
    int dequantizer() const { return ops.front(); }
};

// These look no further back than the given nodes.
operand_origin_t trace_source(const graph_t &graph, const indices_t &nodes, int product);
operand_origin_t trace_weights(const graph_t &graph, const indices_t &nodes, int product);

/// Whether the source is s8 or u8 with one scale, and with one zero point that is among its codes.
/// A convolution can then pad it with that code.
bool has_plain_codes(const context_t &context, const operand_origin_t &source);
/// Whether such codes, times weights of 8 bits, have sums of `depth` terms that are sure to fit in
/// 32 bits. It is for the caller to see that the parameters of the weights do not vary along K.
bool has_exact_sums(const context_t &context, const operand_origin_t &source,
                    const operand_origin_t &weights, int64_t depth);

/// Converts a part of a vector to f32. A vector of one element is broadcast.
void load_vector(const frame_t &frame, const tensor_t &vector, range_t part, float *to);
/// For a tensor that has one scale and one zero point.
simd::tensor_scale_t load_tensor_scale(const frame_t &frame, const quantization_t &quantization);

/// Whether each element of the tensor does. Only a 4-bit one can begin in the middle of a byte.
bool all_begin_on_bytes(const tensor_t &tensor);

/// Turns zero points that were loaded bit for bit from s32 into numbers.
void convert_s32(std::span<float> zero_points);
/// The groups that a range of elements touches.
constexpr range_t groups_of(range_t elements, int64_t group) {
    return {elements.begin / group, (elements.end() - 1) / group - elements.begin / group + 1};
}

// For parameters that broadcast against the data.

program_builder_t::term_t dequantize(program_builder_t &builder, program_builder_t::term_t codes,
                                     const quantization_t &quantization);
/// A result that is only stored is left unrounded, since the store rounds and saturates.
program_builder_t::term_t quantize(program_builder_t &builder, program_builder_t::term_t values,
                                   const quantization_t &quantization, data_type_t type,
                                   bool is_only_stored);

/// A DynamicDequantize on its own, whose groups are parts of an axis.
refusal_t lower_grouped_dequantize(context_t &context, const match_t &match,
                                   kernel_list_t &kernels);

} // namespace graft
