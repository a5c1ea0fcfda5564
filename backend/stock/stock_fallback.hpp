// The last candidate for a partition that Graft claimed and then cannot compile.
#pragma once

#include "backend/backend.hpp"
#include "kernels/kernel_base.hpp"

namespace graft {

/// Stock's partitions of the context's graph, each as a kernel. If stock cannot compile its own
/// fusions, it is tried op by op. The context's tensors must be free of views.
kernel_list_t lower_with_stock(const context_t &context, const compile_request_t &request);

} // namespace graft
