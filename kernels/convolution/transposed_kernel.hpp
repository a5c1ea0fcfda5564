// A transposed convolution, as an ordinary one for each phase of its stride.
#pragma once

#include "kernels/convolution/problem.hpp"

namespace graft {

/// The source is f32, with contiguous channels.
refusal_t emit_transposed_convolution(const context_t &context, kernel_list_t &kernels,
                                      convolution_t problem);

} // namespace graft
