// Direct convolution with a few outputs, where the vectors run along the inputs.
#pragma once

#include "kernels/simd/finish.hpp"
#include "kernels/simd/source_forms.hpp"

namespace graft::simd {

/// Like `convolution_microkernels_t::gathered`, for a B whose columns are contiguous. It always
/// uses the product's C.
using window_dots_t = void (*)(const product_t &, const gathered_t &, const finish_t &,
                               bool is_last);
window_dots_t window_dots();

} // namespace graft::simd
