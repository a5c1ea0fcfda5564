// Interpolate, with an epilogue.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

refusal_t lower_interpolation(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
