// Elementwise arithmetic on arrays, with broadcasting.
#pragma once

#include <algorithm>
#include <cmath>

#include "harness/reference_parts.hpp"

namespace graft::harness {

template <class Function>
array_t mapped(array_t array, const Function &function) {
    std::ranges::transform(array.values, array.values.begin(), function);
    return array;
}

inline array_t scalar(double value) {
    return {{}, {value}};
}

inline array_t filled_like(const array_t &array, double value) {
    return {array.shape, std::vector(array.values.size(), value)};
}

inline bool is_zero(const array_t &array) {
    return std::ranges::all_of(array.values, [](double x) { return x == 0; });
}

inline array_t operator+(const array_t &first, const array_t &second) {
    return combine(first, second, std::plus<double>());
}

inline array_t operator-(const array_t &first, const array_t &second) {
    return combine(first, second, std::minus<double>());
}

inline array_t operator*(const array_t &first, const array_t &second) {
    return combine(first, second, std::multiplies<double>());
}

inline array_t operator/(const array_t &first, const array_t &second) {
    return combine(first, second, std::divides<double>());
}

inline array_t operator*(double factor, array_t array) {
    return mapped(std::move(array), [=](double x) { return factor * x; });
}

inline array_t magnitudes(array_t array) {
    return mapped(std::move(array), [](double x) { return std::abs(x); });
}

inline array_t squares(array_t array) {
    return mapped(std::move(array), [](double x) { return x * x; });
}

inline array_t roots(array_t array) {
    return mapped(std::move(array), [](double x) { return std::sqrt(x); });
}

inline array_t exponentials(array_t array) {
    return mapped(std::move(array), [](double x) { return std::exp(x); });
}

/// Zeros in place of NaN and infinities.
inline array_t finite_part(array_t array) {
    return mapped(std::move(array), [](double x) { return std::isfinite(x) ? x : 0; });
}

/// A number wins over a NaN, here and in `minima`.
inline array_t maxima(const array_t &first, const array_t &second) {
    return combine(first, second, [](double x, double y) { return std::fmax(x, y); });
}

inline array_t minima(const array_t &first, const array_t &second) {
    return combine(first, second, [](double x, double y) { return std::fmin(x, y); });
}

} // namespace graft::harness
