// The epilogues of a product or a convolution that are simple enough for its inner loops.
#pragma once

#include "kernels/kernel_base.hpp"
#include "kernels/simd/finish.hpp"
#include "kernels/simd/narrow_finish.hpp"

namespace graft {

/// An epilogue that needs no row program. In this order it may have a bias, a GELU, a residual, a
/// ReLU or a Clamp, and a Quantize. The tensors are matrices with contiguous rows, which for a
/// convolution are [pixels, channels].
struct finishing_t {
    /// To scale, round and store one.
    static constexpr double cycles_per_result = 0.5;

    tensor_t result;
    std::optional<tensor_t> residual;
    std::optional<tensor_t> bias; ///< A vector. A convolution has its own in its filter.
    simd::activation_t activation = simd::activation_t::none;
    simd::tensor_scale_t of_result; ///< If it is codes.
    simd::tensor_scale_t of_residual;
    float low = simd::finish_t{}.low;
    float high = simd::finish_t{}.high;

    /// The microkernels in f32 take no other types, and no activation.
    bool is_in_f32() const {
        return result.type == dnnl_f32 && residual.value_or(result).type == dnnl_f32 &&
               activation == simd::activation_t::none;
    }
    /// For those: the same with the addresses of one execute, from that row and column on.
    simd::finish_t in(const frame_t &frame, int64_t row, int64_t col, const float *own_bias) const;
    /// Fills in the same for any types but for the bias, from that row and column on.
    void describe(const frame_t &frame, int64_t row, int64_t col,
                  simd::narrow_finish_t &finish) const;
    /// The result may overwrite the residual, unless the kernel reads that for another purpose too.
    inplace_pairs_t inplace_pairs() const;
};

/// Sums, and the elementwise ops that follow them.
struct followed_sums_t {
    int sums; ///< A value.
    const indices_t &followers;
    dims_t order;            ///< Of the value's axes, with the columns last.
    bool takes_bias = false; ///< From the op that makes the sums, or from the first follower.
};

/// Nothing if the epilogue, or the place of its result, needs a row program.
std::optional<finishing_t> narrow_finishing_of(const context_t &context,
                                               const followed_sums_t &epilogue);
/// Likewise, and also unless it `is_in_f32`.
std::optional<finishing_t> finishing_of(const context_t &context, const followed_sums_t &epilogue);

} // namespace graft
