// The innermost loops of depthwise convolution.
#pragma once

#include <span>

#include "base/range.hpp"
#include "base/window_axis.hpp"
#include "kernels/simd/finish.hpp"
#include "kernels/simd/narrow_finish.hpp"

namespace graft::simd {

/// Some pixels of one line of the result, with a filter for each channel. Taps that lie in the
/// padding are left out.
struct depthwise_t {
    /// For each row of the window, the source's row at the first channel, or null outside it.
    std::span<const std::byte *const> rows;
    int64_t pixel_stride;
    window_axis_t width;
    tensor_scale_t codes; ///< If the source is codes.
    const float *weights; ///< Panels with a row for each tap.
    int64_t panel_stride;
    range_t outputs; ///< Along the width.
    int64_t channels;
};

using depthwise_microkernel_t = void (*)(const depthwise_t &, const finish_t &);
/// For a source in f32, bf16, s8 or u8.
depthwise_microkernel_t depthwise_microkernel(dnnl_data_type_t source);

} // namespace graft::simd
