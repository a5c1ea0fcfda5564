// Ops that have no kernel of their own, and run as several others on views of their tensors.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// A reduction or a softmax whose axes are first made the rows of a tensor.
refusal_t lower_any_axis(context_t &context, const match_t &match, kernel_list_t &kernels);

/// The statistics of each group, then one pass that normalizes and runs the epilogue.
refusal_t lower_group_norm(context_t &context, const match_t &match, kernel_list_t &kernels);

/// One axis at a time: a gather of the nearest elements, or two gathers and a blend.
refusal_t lower_interpolation(context_t &context, const match_t &match, kernel_list_t &kernels);

/// A product for each tap, whose results are added up where the tap puts them.
refusal_t lower_transposed_convolution(context_t &context, const match_t &match,
                                       kernel_list_t &kernels);

} // namespace graft
