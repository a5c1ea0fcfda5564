// SliceUpdate, such as appending to a cache of keys at a position that only execute knows.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

refusal_t lower_slice_update(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
