// The innermost loops of direct convolution, where an output sums over several channels.
#pragma once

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

struct convolution_microkernels_t {
    /// One block of a product with f32 panels. The first starts from the bias and the last is
    /// finished, so the product's C only carries the sums in between. Its A is not used.
    void (*gathered)(const product_t &, const gathered_t &, const finish_t &, bool is_last);
    /// A run is a tap, with all the input channels.
    void (*narrow_groups)(const narrow_groups_t &, const gathered_t &, const finish_t &);
};

convolution_microkernels_t convolution_microkernels();

} // namespace graft::simd
