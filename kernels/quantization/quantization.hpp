// Quantize and Dequantize, static or dynamic and of any granularity, in one form.
#pragma once

#include <optional>

#include "kernels/rows/program_builder.hpp"

namespace graft {

/// Scales and zero points have the rank of the data. Along an axis, each of their elements serves
/// an equal share of it.
struct quantization_t {
    tensor_t scales;
    std::optional<tensor_t> zero_points;

    void rearrange(function_ref_t<tensor_t(const tensor_t &)> view) {
        scales = view(scales);
        if (zero_points) zero_points = view(*zero_points);
    }
};

/// Gives a buffer to the scales and zero points that are attributes. `quantization_of` needs them.
void add_quantization_literals(context_t &context);

quantization_t quantization_of(const context_t &context, int node);

/// Where the second operand of a product comes from: it is the product's own input, or the codes
/// that a chain of ops dequantizes into it.
struct weight_source_t {
    int value;
    indices_t ops; ///< That chain, from the dequantizer on.

    bool is_quantized() const { return !ops.empty(); }
    int dequantizer() const { return ops.front(); }
};

/// Looks no further back than the given nodes.
weight_source_t trace_weights(const graph_t &graph, const indices_t &nodes, int product);

/// Turns zero points that were loaded bit for bit from s32 into numbers.
void convert_s32(std::span<float> zero_points);
/// The groups that a range of elements touches.
constexpr range_t groups_of(range_t elements, int64_t group) {
    return {elements.begin / group, (elements.end() - 1) / group - elements.begin / group + 1};
}

// For parameters that broadcast against the data.

program_builder_t::term_t dequantize(program_builder_t &builder, program_builder_t::term_t codes,
                                     const quantization_t &quantization);
program_builder_t::term_t quantize(program_builder_t &builder, program_builder_t::term_t values,
                                   const quantization_t &quantization, data_type_t type);

/// A DynamicDequantize on its own, whose groups are parts of an axis.
refusal_t lower_grouped_dequantize(context_t &context, const match_t &match,
                                   kernel_list_t &kernels);

} // namespace graft
