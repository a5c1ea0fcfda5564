// Attention for one query, by its definition, for the examples to check against.
#pragma once

#include <numeric>

#include "example.hpp"

namespace example {

/// `keys` and `values` are [count, size].
inline floats_t attend(const float *query, const float *keys, const float *values, int64_t count,
                       int64_t size, float scale) {
    floats_t weights(count);
    for (int64_t key = 0; key < count; ++key)
        weights[key] =
            std::exp(scale * std::inner_product(query, query + size, keys + key * size, 0.0F));
    const float sum = std::reduce(weights.begin(), weights.end());
    for (float &weight : weights)
        weight /= sum;
    return multiply(weights, {values, values + count * size}, count);
}

} // namespace example
