// The rows of a constant table, which may be quantized, and may exist only as a product packs it.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// The match ends in a Gather, whose source may come from a dequantizer.
refusal_t lower_embedding(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
