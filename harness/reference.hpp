// The ops of the API by their definitions, in float64. It shares no code with Graft's kernels or
// its shape inference.
#pragma once

#include <functional>

#include "graph/graph_file.hpp"
#include "harness/array.hpp"

namespace graft::harness {

/// The outputs of one op. Fails with `unimplemented` for a kind that the reference lacks, and
/// for shapes and axes that it has no meaning for.
std::vector<array_t> evaluate(const op_t &op, const std::vector<const array_t *> &inputs);

/// Sees each op but End with its outputs, before they are rounded.
using observer_t = std::function<void(const op_t &, const std::vector<array_t> &)>;

/// The tensors that nothing but an End reads, each rounded to its type. Nothing else is rounded,
/// except by a TypeCast or a Quantize, or with `rounds_all`.
arrays_t evaluate(std::vector<op_t> ops, arrays_t inputs, bool rounds_all = false,
                  const observer_t &observe = {});

/// The most that `relative_error` may be for this result of the graph. It can be no better than the
/// narrowest float type among the values that it is computed from, or than the fpmath mode demands.
double tolerance_for(const graph_file_t &file, const logical_tensor_t &result,
                     const array_t &expected);

} // namespace graft::harness
