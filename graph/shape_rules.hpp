// The shape rules that the rows of the op table name. Each fails with `invalid_shape` where the op
// does not take its inputs.
#pragma once

#include "graph/op_definition.hpp"

namespace graft::shapes {

// These have the shape of their source, and differ in what they check.
dims_t same(const shape_query_t &query);
dims_t along_axis(const shape_query_t &query);
dims_t per_channel(const shape_query_t &query);
dims_t batch_norm(const shape_query_t &query);
dims_t quantization(const shape_query_t &query);

dims_t broadcast(const shape_query_t &query);
dims_t select(const shape_query_t &query);
dims_t reduction(const shape_query_t &query);
dims_t softmax(const shape_query_t &query);
dims_t norm(const shape_query_t &query);
dims_t matmul(const shape_query_t &query);
dims_t convolution(const shape_query_t &query);
dims_t pool(const shape_query_t &query);
dims_t group_norm(const shape_query_t &query);
dims_t interpolation(const shape_query_t &query);
dims_t transposed_convolution(const shape_query_t &query);

// These move elements, and are in graph/movement.cpp.
dims_t reshape(const shape_query_t &query);
dims_t transpose(const shape_query_t &query);
dims_t slice(const shape_query_t &query);
dims_t split(const shape_query_t &query);
dims_t expand(const shape_query_t &query);
dims_t concat(const shape_query_t &query);
dims_t pad(const shape_query_t &query);
dims_t gather(const shape_query_t &query);
dims_t slice_update(const shape_query_t &query);

} // namespace graft::shapes
