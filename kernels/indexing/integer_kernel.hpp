// Elementwise ops in 64-bit integers. They compute indices, positions and masks, which are small
// beside the tensors that they index, so each is a pass of its own.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// One op whose tensors are all integers or booleans, or a TypeCast.
refusal_t lower_integers(context_t &context, const match_t &match, kernel_list_t &kernels);

/// Copies between two tensors of one shape, of which at least one holds integers or booleans.
/// A float is truncated towards zero and saturates, NaN becomes 0, and s64 wraps into s32. A
/// boolean is true for all but zero, and counts as 1.
refusal_t emit_integer_cast(const context_t &context, kernel_list_t &kernels, const tensor_t &from,
                            const tensor_t &to);

} // namespace graft
