// The meaning of the ops that only move elements: which element of the source goes where.
#pragma once

#include "graph/op.hpp"

namespace graft {

/// The permutation of a StaticTranspose.
dims_t transpose_order(const op_t &op, int64_t rank);

/// Output number `output` of a Slice, Split or Expand, as a view of the op's source.
tensor_t partial_view(const op_t &op, const tensor_t &source, size_t output);

} // namespace graft
