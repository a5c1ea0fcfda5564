// The ops of the API by their definitions, in float64. It shares no code with Graft's kernels or
// its shape inference.
#pragma once

#include "graph/op.hpp"
#include "harness/array.hpp"

namespace graft::harness {

/// The outputs of one op. Fails with `unimplemented` for a kind that the reference lacks.
std::vector<array_t> evaluate(const op_t &op, const std::vector<const array_t *> &inputs);

/// The tensors that nothing but an End reads, each rounded to its type. Nothing else is rounded,
/// except by a TypeCast or a Quantize, or with `rounds_all`.
arrays_t evaluate(std::vector<op_t> ops, arrays_t inputs, bool rounds_all = false);

} // namespace graft::harness
