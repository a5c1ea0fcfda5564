// A reduction of so few rows that its totals need not leave the registers.
#pragma once

#include "kernels/kernel_base.hpp"
#include "kernels/simd/block_ops.hpp"

namespace graft {

/// The source is [outer axes..., reduced axes..., columns], and the result lacks the reduced ones.
refusal_t emit_few_rows_reduction(const context_t &context, kernel_list_t &kernels,
                                  const simd::reducer_t &reducer, const tensor_t &source,
                                  const tensor_t &result);

} // namespace graft
