// A convolution and the ops around it, reduced to one form.
#pragma once

#include "graph/window.hpp"
#include "kernels/convolution/filter.hpp"
#include "kernels/matmul/finishing.hpp"

namespace graft {

struct convolution_t {
    tensor_t source;                                   ///< [N, spatial axes..., C]
    std::optional<quantization_t> source_quantization; ///< If the source is codes.
    bool is_transposed = false;
    window_t window;
    filter_t filter;
    dims_t order; ///< Takes the op's own axes to those of `source`.

    int sum = -1;       ///< The value that the filter yields, with all that is folded into it.
    indices_t epilogue; ///< The elementwise ops after that.

    int64_t pixels() const { return source.dim(0) * window.pixels(); }
    followed_sums_t followed_sums() const { return {sum, epilogue, order}; }
    /// Of `filter.weights`, if there are so many.
    dims_t filter_shape(int64_t weights) const {
        const int64_t inputs = source.dim(-1) / filter.groups;
        return {window.taps(), inputs, weights / (window.taps() * inputs)};
    }
    simd::tensor_scale_t source_scale(const frame_t &frame) const {
        return source_quantization ? load_tensor_scale(frame, *source_quantization)
                                   : simd::tensor_scale_t{};
    }
};

/// Fills in `convolution` from the op at `node` and those of `nodes` that lead up to its weights or
/// follow it.
refusal_t describe_convolution(const context_t &context, const indices_t &nodes, int node,
                               convolution_t &convolution);

/// Compiles the epilogue, given the sum as a term, and stores what leaves it.
refusal_t add_epilogue(const context_t &context, const convolution_t &convolution,
                       program_builder_t &builder, program_builder_t::term_t sum);

} // namespace graft
