// Under fpmath `any`, codes are multiplied by a source that is rounded to integers in blocks, and a
// matrix unit takes one that is rounded to bf16. Either is done once for all its readers, and if
// possible by the kernel that computes it.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// The blocks that the source of this MatMul has already, or else new ones.
rounded_source_t rounded_source_of(context_t &context, int product, const tensor_t &source,
                                   simd::source_form_t form);

/// The blocks as a tensor with the shape of the source, whose strides count bytes.
tensor_t blocks_of(const rounded_source_t &rounded, const dims_t &dims);

/// Appends a kernel that rounds the source.
refusal_t emit_rounding(const context_t &context, kernel_list_t &kernels, const tensor_t &source,
                        const rounded_source_t &rounded);

/// Once the product is sure to read the blocks, kernels that are lowered later may write them.
void offer_to_producers(context_t &context, const rounded_source_t &rounded);

/// Removes each kernel that would round what an earlier one has rounded.
void drop_repeated_roundings(kernel_list_t &kernels);

} // namespace graft
