// Turns a matrix of weights into the codes, scales and zero points that DynamicDequantize reads.
#pragma once

#include <span>

#include "kernels/matmul/panels.hpp"
#include "runtime/threads.hpp"

namespace graft {

/// A channel is a column of the matrix [K, N]. All results are dense, with a row for each channel.
struct weight_quantization_t {
    matrix_t matrix; ///< In f32, bf16 or f16, with any strides.
    const void *weights = nullptr;
    int64_t bits = 0; ///< Of a code, which is u4 or u8.
    /// So many values of K share a scale. It divides K, and its codes fill whole bytes.
    int64_t group = 0;
    /// For each value of K, or empty. The codes then stand for the weights times these.
    std::span<const float> factors;
    /// For each value of K, or empty: how large the inputs are that will meet the codes. Only
    /// their ratios count.
    std::span<const float> input_sizes;

    void *codes = nullptr;       ///< [N, K]
    void *scales = nullptr;      ///< [N, K / group] in bf16, which has the range of any weights.
    void *zero_points = nullptr; ///< [N, K / group] in u8.
};

/// Searches each group for the scale and the zero point with the least sum of (input size *
/// error)^2. Zeros stay zeros, and a group with a NaN or an infinity gets a NaN for its scale.
/// The result does not depend on the threads, each of which holds sixteen groups in f32.
void quantize_weights(const weight_quantization_t &job, const threads_t &threads);

} // namespace graft
