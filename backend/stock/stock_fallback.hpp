// The last candidate for a partition that Graft claimed and then cannot compile.
#pragma once

#include "backend/backend.hpp"
#include "kernels/kernel_base.hpp"

namespace graft {

/// Whether stock may crash or go wrong if it runs these ops as one:
/// - It takes quantized products around a SoftMax for attention, whatever its axis.
/// - It takes the quantized ops around a pool for a chain, even if they fork.
/// - After a SoftMax along an inner axis, it may broadcast an operand along the wrong one.
bool breaks_stock_fusion(const graph_t &graph, std::span<const int> nodes);

/// Appends Graft's own kernels for one op, or returns false.
using own_lowering_t = function_ref_t<bool(int node, kernel_list_t &)>;

/// Stock's partitions of the context's graph, each as a kernel. If stock cannot compile its own
/// fusions, the ops run one by one, and on stock only where Graft has no kernel. The context's
/// tensors must be free of views.
kernel_list_t lower_with_stock(const context_t &context, const compile_request_t &request,
                               own_lowering_t lower_own);

} // namespace graft
