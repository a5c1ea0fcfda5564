// Shape inference for the ops that Graft runs, and the meaning of their axis attributes.
#pragma once

#include <vector>

#include "base/failure.hpp"
#include "graph/graph.hpp"

namespace graft {

/// Leaves room to turn any offset into bits.
inline constexpr int64_t max_elements = int64_t{1} << 56;

/// For what nothing could run safely, such as an axis that is not there or too few parameters.
template <class... Parts>
[[noreturn]] void bad_shape(const op_t &op, const Parts &...cause) {
    fail(dnnl_invalid_shape, op, ": ", cause...);
}

/// For shapes that Graft has no meaning for, but another backend might.
template <class... Parts>
[[noreturn]] void odd_shape(const op_t &op, const Parts &...cause) {
    throw declined_t(dnnl_invalid_shape, text(op, ": ", cause...));
}

/// Given the dims of the graph's inputs in `tensors`, one entry per value, fills in all others.
/// Fails with `invalid_shape` where an op does not take its inputs. If an op has to be read by its
/// neighbour (see graph/spelling.hpp), it returns the graph to use in place of the given one.
std::optional<graph_t> infer_shapes(const graph_t &graph, std::vector<tensor_t> &tensors);

/// Declines with `invalid_shape` unless all that is known of `declared` agrees with `dims`.
void check_declared_shape(const logical_tensor_t &declared, const dims_t &dims);

/// Fails with `invalid_shape` if offsets into the tensor could overflow.
void check_extent(size_t id, const dims_t &dims, const dims_t &strides);

/// A possibly negative axis as an index.
int64_t resolve_axis(const op_t &op, int64_t axis, int64_t rank);

/// Whether a reduction, softmax or norm runs along the last axis alone. The rank may be unknown.
bool runs_along_last_axis(const op_t &op, int64_t rank);

/// Of a per-channel op's first input, or along which a norm runs.
int64_t channel_axis(const op_t &op, int64_t rank);

/// The same elements, with the least rank that broadcasts as the tensor does.
tensor_t without_leading_ones(tensor_t tensor);

/// A later input of a per-channel op or of a norm, as it broadcasts against the first.
tensor_t along_channels(const op_t &op, const tensor_t &operand, const dims_t &source);

/// For each axis of the data, how many neighbours share a scale and a zero point.
dims_t quantization_group(const op_t &op, const dims_t &data);
/// How many groups there are along each axis.
dims_t quantization_grid(const dims_t &data, const dims_t &group);

/// The inputs of a MatMul as [..., M, K] and [..., K, N], whatever their rank and transposition.
tensor_t left_matrix(const op_t &matmul, const tensor_t &source);
tensor_t right_matrix(const op_t &matmul, const tensor_t &weights);

} // namespace graft
