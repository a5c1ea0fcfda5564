// Convolution and pooling with the vectors along the width. They suit images with few channels, and
// channels-first ones, which they read and write as they lie.
#pragma once

#include "kernels/convolution/problem.hpp"

namespace graft {

/// Both decline unless they expect to be faster than the kernels that work across channels.
refusal_t emit_planar_convolution(const context_t &context, kernel_list_t &kernels,
                                  const convolution_t &problem);
/// The tensors are [N, spatial axes..., C].
refusal_t emit_planar_pooling(const context_t &context, kernel_list_t &kernels, const op_t &op,
                              const window_t &window, const tensor_t &source,
                              const tensor_t &result);

} // namespace graft
