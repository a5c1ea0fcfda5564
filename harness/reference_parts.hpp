// What the files of the reference share.
#pragma once

#include "base/failure.hpp"
#include "harness/reference.hpp"

namespace graft::harness {

template <class T>
T attribute(const op_t &op, attr_t name, const T &otherwise = {}) {
    return op.has(name) ? op.get<T>(name) : otherwise;
}

[[noreturn]] inline void lacks_meaning(const char *spelling) {
    fail(dnnl_unimplemented, "the reference has no meaning for ", spelling);
}

/// The op with the channels of a BiasAdd or a dequantizer where its neighbours have them.
op_t as_meant(op_t op, const std::vector<op_t> &all_ops,
              const std::vector<const array_t *> &inputs);
/// A later input of BiasAdd, PReLU, BatchNormInference or a norm, shaped to broadcast to the first.
array_t aligned_with(const array_t &data, const op_t &op, array_t parameter);

/// An axis that may count from the end.
int64_t from_front(int64_t axis, const array_t &array);
/// What a TypeCast makes of the number.
double cast_to(data_type_t type, double value);

/// The shape that both broadcast to.
shape_t common_shape(shape_t first, shape_t second);
/// The strides with which `source` is read when it is broadcast to that shape.
shape_t expanded_strides(const array_t &source, const shape_t &shape);
array_t expand(const array_t &source, const shape_t &shape);

/// Applies a function to each pair of elements, with broadcasting.
template <class Function>
array_t combine(const array_t &first, const array_t &second, const Function &function) {
    array_t result = expand(first, common_shape(first.shape, second.shape));
    double *value = result.values.data();
    for_each_offset(result.shape, expanded_strides(second, result.shape), [&](int64_t offset) {
        *value = function(*value, second.values[offset]);
        ++value;
    });
    return result;
}

array_t transpose(const array_t &source, const shape_t &order);

/// Slice, Split, Expand, Pad, Gather or SliceUpdate. Fails with `unimplemented` for any other op.
std::vector<array_t> evaluate_movement(const op_t &op, const std::vector<const array_t *> &inputs);
/// Convolution, MaxPool or AvgPool.
array_t evaluate_window(const op_t &op, const std::vector<const array_t *> &inputs);
array_t evaluate_transposed_convolution(const op_t &op, const std::vector<const array_t *> &inputs);
array_t evaluate_interpolation(const op_t &op, const array_t &source);

/// The data of a GroupNorm as [N, groups, all the elements of a group].
array_t groups_as_rows(const op_t &op, const array_t &data);
/// The way back, to that shape.
array_t rows_as_groups(const op_t &op, const array_t &rows, shape_t shape);

} // namespace graft::harness
