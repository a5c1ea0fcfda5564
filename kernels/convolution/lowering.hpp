// From a match to the kernel that suits it, with the copies that it needs before and after.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// One Convolution and its epilogue.
refusal_t lower_convolution(context_t &context, const match_t &match, kernel_list_t &kernels);
/// Three convolutions in a row: pointwise, depthwise and pointwise.
refusal_t lower_inverted_residual(context_t &context, const match_t &match, kernel_list_t &kernels);
/// One ConvTranspose and its epilogue.
refusal_t lower_transposed_convolution(context_t &context, const match_t &match,
                                       kernel_list_t &kernels);
/// One MaxPool or AvgPool.
refusal_t lower_pooling(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
