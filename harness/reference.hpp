// The ops of the API by their definitions, in float64. It shares no code with Graft's kernels or
// its shape inference.
#pragma once

#include "graph/graph_file.hpp"
#include "harness/array.hpp"

namespace graft::harness {

/// The outputs of one op. Fails with `unimplemented` for a kind that the reference lacks.
std::vector<array_t> evaluate(const op_t &op, const std::vector<const array_t *> &inputs);

/// The tensors that nothing but an End reads, each rounded to its type. Nothing else is rounded,
/// except by a TypeCast or a Quantize, or with `rounds_all`.
arrays_t evaluate(std::vector<op_t> ops, arrays_t inputs, bool rounds_all = false);

/// The most that `relative_error` may be for a result of this type in this graph. It can be no
/// better than the narrowest float type on the way, or than the fpmath mode demands.
double tolerance_for(const graph_file_t &file, data_type_t type, const array_t &expected);

} // namespace graft::harness
