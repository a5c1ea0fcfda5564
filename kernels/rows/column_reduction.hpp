// A reduction with the vectors along an axis that stays. It suits axes that are strided or short.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

struct axes_reduction_t {
    /// Of a reduction op that has its axes as an attribute.
    static axes_reduction_t of(const context_t &context, int node);

    std::string_view operation; ///< As row programs name it.
    tensor_t source;
    dims_t axes;
    tensor_t result; ///< With the source's rank.
};

/// Declines if a row program is faster, as it is along a long axis that is contiguous.
refusal_t emit_column_reduction(const context_t &context, kernel_list_t &kernels,
                                const axes_reduction_t &problem);

} // namespace graft
