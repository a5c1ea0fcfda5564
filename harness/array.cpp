#include "harness/array.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>

#include "base/failure.hpp"

namespace graft::harness {

int64_t count_of(const shape_t &shape) {
    return std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies());
}

int64_t bounded_count(const shape_t &shape) {
    if (count_of(shape) > int64_t{1} << 29)
        fail(dnnl_unimplemented, "the graph is too large for the reference");
    return count_of(shape);
}

shape_t row_major_strides(const shape_t &shape) {
    shape_t strides(shape.size());
    std::exclusive_scan(shape.rbegin(), shape.rend(), strides.rbegin(), int64_t{1},
                        std::multiplies());
    return strides;
}

double rounded_to(dnnl_data_type_t type, double value) {
    const auto single = static_cast<float>(value);
    switch (type) {
    case dnnl_f32: return single;
    case dnnl_bf16: return static_cast<float>(static_cast<__bf16>(single));
    case dnnl_f16: return static_cast<float>(static_cast<_Float16>(single));
    default: return value;
    }
}

double relative_error(const array_t &actual, const array_t &expected) {
    constexpr double infinity = std::numeric_limits<double>::infinity();
    if (actual.shape != expected.shape) return infinity;
    double error = 0, largest = std::numeric_limits<float>::min();
    for (size_t i = 0; i < expected.values.size(); ++i) {
        const double got = actual.values[i], wanted = expected.values[i];
        if (std::isfinite(got) && std::isfinite(wanted)) {
            error = std::max(error, std::abs(got - wanted));
            largest = std::max(largest, std::abs(wanted));
        } else if (got != wanted && !(std::isnan(got) && std::isnan(wanted))) {
            return infinity;
        }
    }
    return error / largest;
}

double tolerance_for(dnnl_data_type_t type, const array_t &expected) {
    double largest = 0;
    for (const double value : expected.values)
        largest = std::max(largest, std::abs(value));
    const auto step_of = [&](double size) { return largest == 0 ? 0 : size / largest; };
    switch (type) {
    case dnnl_s8:
    case dnnl_u8:
    case dnnl_f8_e4m3:
    case dnnl_f8_e5m2: return step_of(1);
    case dnnl_f32: return 2e-5;
    case dnnl_f16: return std::max(2e-3, step_of(0x1p-24));
    case dnnl_bf16: return 1.6e-2;
    default: return 0;
    }
}

} // namespace graft::harness
