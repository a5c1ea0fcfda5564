// The innermost loops of direct convolution.
#pragma once

#include <span>

#include "base/window_axis.hpp"
#include "kernels/simd/finish.hpp"
#include "kernels/simd/narrow_finish.hpp"
#include "kernels/simd/source_forms.hpp"

namespace graft::simd {

/// Some pixels and output channels of a convolution whose groups have half a vector of inputs and
/// of outputs at most, or else exactly one vector of outputs.
struct narrow_groups_t {
    const float *weights; ///< [taps, inputs of a group, all outputs]
    int64_t taps;
    int64_t groups;
    int64_t group_inputs;
    int64_t group_outputs;
    int64_t rows; ///< Pixels.
    range_t cols; ///< Output channels, counted through all groups.
};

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

struct convolution_microkernels_t {
    /// One block of a product with f32 panels. The first starts from the bias and the last is
    /// finished, so the product's C only carries the sums in between. Its A is not used.
    void (*gathered)(const product_t &, const gathered_t &, const finish_t &, bool is_last);
    void (*depthwise)(const depthwise_t &, const finish_t &);
    /// A run is a tap, with all the input channels.
    void (*narrow_groups)(const narrow_groups_t &, const gathered_t &, const finish_t &);
};

/// Only the depthwise one reads a source in bf16, s8 or u8.
convolution_microkernels_t convolution_microkernels(dnnl_data_type_t source);

} // namespace graft::simd
