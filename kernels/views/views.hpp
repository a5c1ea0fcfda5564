// Views, concatenation and padding, where the layout has not made them free.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// Appends the copies that one such op still needs, which are often none.
refusal_t lower_view(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
