// A softmax with the vectors along an axis that stays. It suits axes that are strided or short.
#pragma once

#include "kernels/kernel_base.hpp"

namespace graft {

/// Of a SoftMax or a LogSoftmax along that axis. Declines if a few columns do not fit L2.
refusal_t emit_column_softmax(const context_t &context, kernel_list_t &kernels, int node,
                              int64_t axis);

} // namespace graft
