// Direct convolution of some pixels on one thread.
#pragma once

#include "kernels/convolution/filter.hpp"
#include "kernels/convolution/window_table.hpp"
#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/tiling.hpp"
#include "kernels/simd/depthwise.hpp"
#include "kernels/simd/window_dots.hpp"

namespace graft {

/// An implicit GEMM: the filter's panels times windows that are read where they lie, through an
/// indirection buffer and without im2col. A depthwise filter, or one with narrow groups, counts as
/// one group with a column for each output channel.
class convolver_t {
public:
    convolver_t() = default;
    /// Only a depthwise filter takes a source that is not f32. The window may have only some of the
    /// packed taps, from `first_tap` on.
    convolver_t(const window_t &window, const filter_t &filter, int64_t pixel_stride,
                const machine_t &machine, data_type_t source = dnnl_f32, int64_t first_tap = 0);

    /// For a dense filter: the time that dot products along runs of so many inputs take, as a share
    /// of that of the usual microkernel. It is one where they do not pay.
    static double share_as_dot_products(const window_t &window, const filter_t &filter,
                                        int64_t run_depth);

    int64_t cols() const { return cols_; }
    /// As a batch of products, one for each group, with a row for each pixel.
    product_work_t work_for(int64_t pixels) const;
    int64_t scratch_bytes(int64_t pixels) const;

    /// Computes some pixels and columns of one group. `finish` points at the first of these, and
    /// `weights` at the start of the whole packed filter.
    void run(const image_t &image, int64_t group, range_t pixels, range_t cols,
             const float *weights, const simd::finish_t &finish, std::byte *scratch) const;

private:
    enum class form_t : uint8_t { dense, depthwise, narrow_groups };

    // These need no blocking of K.
    void run_depthwise(const image_t &image, range_t pixels, range_t cols, const float *weights,
                       const simd::finish_t &finish, std::byte *scratch) const;
    void run_narrow_groups(const image_t &image, range_t pixels, range_t cols, const float *weights,
                           const simd::finish_t &finish, std::byte *scratch) const;

    /// Turns a block of B into contiguous columns, and points the product at those.
    void turn_block(simd::product_t &block, float *columns) const;
    int64_t column_stride() const;

    form_t form_ = form_t::dense;
    data_type_t source_type_ = dnnl_f32;
    int64_t groups_ = 1; ///< Those that are products of their own.
    int64_t group_inputs_ = 0;
    int64_t group_outputs_ = 0;
    int64_t first_k_ = 0;
    int64_t depth_ = 0; ///< K: the taps times the inputs of a group.
    int64_t cols_ = 0;  ///< N
    window_t window_;
    window_table_t table_; ///< A depthwise filter has no use for it.
    gemm_t gemm_;
    simd::convolution_microkernels_t microkernels_ = simd::convolution_microkernels();
    simd::depthwise_microkernel_t depthwise_ = nullptr;
    simd::window_dots_t dot_products_ = nullptr; ///< Set if a dense filter has so few outputs.
    simd::converter_t converter_ = simd::converter_for(dnnl_f32);
};

} // namespace graft
