// Tensors as plain row-major float64, and how far two of them are apart.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include <oneapi/dnnl/dnnl_common_types.h>

namespace graft::harness {

using shape_t = std::vector<int64_t>;

struct array_t {
    shape_t shape;
    std::vector<double> values;
};

/// By tensor id.
using arrays_t = std::map<size_t, array_t>;

int64_t count_of(const shape_t &shape);
/// Fails with `unimplemented` if an array of that shape would take more than 4 GiB.
int64_t bounded_count(const shape_t &shape);
shape_t row_major_strides(const shape_t &shape);

/// Calls `visit(offset)` for each element in row-major order.
template <class Visit>
void for_each_offset(const shape_t &shape, const shape_t &strides, const Visit &visit) {
    const int64_t length = shape.empty() ? 1 : shape.back(),
                  step = shape.empty() ? 0 : strides[shape.size() - 1];
    shape_t index(shape.size(), 0);
    int64_t offset = 0;
    for (int64_t left = count_of(shape); left > 0; left -= length) {
        for (int64_t i = 0; i < length; ++i)
            visit(offset + i * step);
        for (auto axis = std::ssize(shape) - 2; axis >= 0; --axis) {
            offset += strides[axis];
            if (++index[axis] < shape[axis]) break;
            offset -= shape[axis] * strides[axis];
            index[axis] = 0;
        }
    }
}

/// The nearest value of a floating-point type. Other types leave it as it is.
double rounded_to(dnnl_data_type_t type, double value);

/// The largest error as a share of the largest finite expected value. It is infinite if the shapes
/// differ, or if a NaN or an infinity is on one side only.
double relative_error(const array_t &actual, const array_t &expected);

/// The most that `relative_error` may be for a result of this type: one step, if it has 8 bits or
/// all of it is below the normal range.
double tolerance_for(dnnl_data_type_t type, const array_t &expected = {});

} // namespace graft::harness
