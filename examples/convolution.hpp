// What the examples of convolution share. Images are [1, side, side, channels].
#pragma once

#include "example.hpp"

namespace example {

/// 3x3, and padded to keep the image's size. The weights are [3, 3, inputs, outputs].
inline op convolution(size_t id, const logical_tensor &source, const logical_tensor &weights,
                      const logical_tensor &result) {
    op made(id, op::kind::Convolution, {source, weights}, {result});
    for (const op::attr name :
         {op::attr::strides, op::attr::dilations, op::attr::pads_begin, op::attr::pads_end})
        made.set_attr(name, logical_tensor::dims{1, 1});
    return made;
}

/// The same in plain loops: each pixel's window as a row, times the weights.
inline floats_t convolve(const floats_t &image, const floats_t &weights, int64_t side,
                         int64_t channels) {
    floats_t windows;
    for (int64_t pixel = 0; pixel < side * side; ++pixel)
        for (int64_t tap = 0; tap < 9; ++tap) {
            const int64_t y = pixel / side + tap / 3 - 1, x = pixel % side + tap % 3 - 1;
            const bool is_inside = y >= 0 && y < side && x >= 0 && x < side;
            for (int64_t channel = 0; channel < channels; ++channel)
                windows.push_back(is_inside ? image[(y * side + x) * channels + channel] : 0);
        }
    return multiply(windows, weights, 9 * channels);
}

} // namespace example
