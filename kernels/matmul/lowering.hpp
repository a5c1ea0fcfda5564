// From a match to the kernels that stage its source and multiply it.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// One MatMul and its epilogue.
refusal_t lower_matmul(context_t &context, const match_t &match, kernel_list_t &kernels);

/// Several MatMuls of one source, with constant weights, in one loop.
refusal_t lower_sibling_matmuls(context_t &context, const match_t &match, kernel_list_t &kernels);

/// Gate and up in one pass over the input, then the MatMul captured as "down" with its epilogue.
refusal_t lower_gated_mlp(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
