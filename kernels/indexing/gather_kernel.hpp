// Gather, such as the lookup of embeddings.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

struct gather_t {
    tensor_t source;
    tensor_t indices;
    tensor_t result;
    int64_t axis;
    bool is_signed = false; ///< A negative index counts from the end, and is no error.
};

refusal_t emit_gather(const context_t &context, kernel_list_t &kernels, const gather_t &problem);

refusal_t lower_gather(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
