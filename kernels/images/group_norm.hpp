// GroupNorm, with an epilogue.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// One pass for the statistics of the groups, and one that normalizes and runs the epilogue.
refusal_t lower_group_norm(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
