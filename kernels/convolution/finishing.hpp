// The epilogues of a convolution that are simple enough for its inner loops.
#pragma once

#include "kernels/convolution/problem.hpp"
#include "kernels/simd/finish.hpp"
#include "kernels/simd/narrow_finish.hpp"

namespace graft {

/// An epilogue that needs no row program: a residual, then a ReLU or a Clamp. The tensors are
/// [pixels, channels] with contiguous rows.
struct finishing_t {
    tensor_t result;
    std::optional<tensor_t> residual;
    simd::tensor_scale_t of_result; ///< If it is codes.
    simd::tensor_scale_t of_residual;
    float low = simd::finish_t{}.low;
    float high = simd::finish_t{}.high;

    /// The microkernels in f32 take no other types.
    bool is_in_f32() const {
        return result.type == dnnl_f32 && residual.value_or(result).type == dnnl_f32;
    }
    /// For those: the same with the addresses of one execute, at the first pixel and channel.
    simd::finish_t in(const frame_t &frame, const float *bias) const;
    /// Fills in the same for any types, from that pixel and channel on.
    void describe(const frame_t &frame, int64_t pixel, int64_t channel,
                  simd::narrow_finish_t &finish) const;
};

/// Nothing if the epilogue, or the place of its result, needs a row program.
std::optional<finishing_t> narrow_finishing_of(const context_t &context,
                                               const convolution_t &convolution);
/// Likewise, and also if a tensor is not f32.
std::optional<finishing_t> finishing_of(const context_t &context, const convolution_t &convolution);

} // namespace graft
