// Gather, such as the lookup of embeddings.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

refusal_t lower_gather(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
