// What the files of the reference share.
#pragma once

#include "harness/reference.hpp"

namespace graft::harness {

template <class T>
T attribute(const op_t &op, attr_t name, const T &otherwise = {}) {
    return op.has(name) ? op.get<T>(name) : otherwise;
}

array_t transpose(const array_t &source, const shape_t &order);

/// Convolution, MaxPool or AvgPool.
array_t evaluate_window(const op_t &op, const std::vector<const array_t *> &inputs);

} // namespace graft::harness
