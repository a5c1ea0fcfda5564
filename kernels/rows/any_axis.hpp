// Reductions and softmaxes along other axes than the last.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// As column reductions and row programs, on views of the op's tensors.
refusal_t lower_any_axis(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
