// How a window slides along one axis.
#pragma once

#include <cstdint>

namespace graft {

/// Output `o` reads the inputs `o * stride - pad_begin + k * dilation`, for k below `kernel`.
struct window_axis_t {
    int64_t input = 1;
    int64_t output = 1;
    int64_t kernel = 1;
    int64_t stride = 1;
    int64_t dilation = 1;
    int64_t pad_begin = 0;
    int64_t pad_end = 0; ///< With what rounding the output up adds.

    int64_t span() const { return (kernel - 1) * dilation + 1; }
    int64_t first_input(int64_t at) const { return at * stride - pad_begin; }
};

} // namespace graft
