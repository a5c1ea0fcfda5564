// Stock's partitions as kernels, for what Graft has claimed and then cannot compile.
#pragma once

#include "backend/backend.hpp"
#include "kernels/kernel_base.hpp"

namespace graft {

// In both, the context's tensors must be free of views.

/// Appends a kernel for one op, whose tensors all have their shapes.
void lower_op_with_stock(const context_t &context, const compile_request_t &request, int node,
                         kernel_list_t &kernels);

/// The whole graph as stock would run it on its own. Only the inputs need shapes: the other tensors
/// get theirs from stock.
kernel_list_t lower_all_with_stock(context_t &context, const compile_request_t &request);

} // namespace graft
