// A batch of many tiny products. A task takes a run of them, and runs the epilogue once for all.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// The match is a MatMul of floats and its epilogue. It declines unless the matrices are tiny.
refusal_t lower_small_matrices(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
