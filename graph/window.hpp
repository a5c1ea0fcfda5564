// The geometry of convolution and pooling, whichever way their attributes spell it.
#pragma once

#include <array>

#include "base/window_axis.hpp"
#include "graph/op.hpp"

namespace graft {

/// Keeps every product of two sizes, and any sum of a few such, inside 64 bits.
inline constexpr int64_t max_window_size = int64_t{1} << 28;

struct window_t {
    /// Depth, height and width. An op of lower rank has the last of them.
    std::array<window_axis_t, 3> axes;
    int64_t rank = 0;

    /// One field of each of the op's own axes.
    dims_t list(int64_t window_axis_t::*field) const;
    int64_t taps() const { return axes[0].kernel * axes[1].kernel * axes[2].kernel; }
    int64_t pixels() const { return axes[0].output * axes[1].output * axes[2].output; }
    /// Whether each output pixel reads the input pixel in its place, and no other.
    bool is_pointwise() const;
};

/// The order that makes the op's data [N, spatial axes..., C].
dims_t channels_last(const op_t &op, int64_t rank);
/// The order that takes [N, spatial axes..., C] to [N, C, spatial axes...].
dims_t channels_first(int64_t rank);
/// The order that makes a convolution's weights [spatial axes..., I, O].
dims_t outputs_last(const op_t &op, int64_t rank);

/// Takes the op's own dims, and no weights for pooling. Fails with `invalid_shape`.
window_t window_of(const op_t &op, const dims_t &source, const dims_t &weights = {});
/// Its axes work the other way: tap k adds input i to the output
/// `i * stride - pad_begin + k * dilation`.
window_t window_of_transposed(const op_t &op, const dims_t &source, const dims_t &weights);
dims_t windowed_shape(const op_t &op, const dims_t &source, const dims_t &weights = {});

} // namespace graft
