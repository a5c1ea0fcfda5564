// Seeded values for the inputs of a graph.
#pragma once

#include "graph/op.hpp"
#include "harness/storage.hpp"

namespace graft::harness {

/// The products in each result of a MatMul or a Convolution with weights of this shape.
double fan_in(const op_t &op, const dims_t &weights);

/// Fills input number `index` of the op by its role there. Activations are uniform in [-1, 1],
/// weights within sqrt(3 / fan-in), integers over their full range variances near one, and
/// quantization scales small and positive. A one-element factor is 0.125, a divisor 8, and a
/// Select's one-element fill -inf.
void fill_input(const op_t &op, size_t index, const storage_t &storage, uint64_t seed);

} // namespace graft::harness
