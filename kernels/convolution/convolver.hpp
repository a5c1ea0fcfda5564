// Direct convolution of some pixels on one thread.
#pragma once

#include "kernels/convolution/filter.hpp"
#include "kernels/convolution/window_table.hpp"
#include "kernels/matmul/gemm.hpp"

namespace graft {

/// A product of the filter's panels with windows that are read where they lie. A depthwise filter
/// counts as one group with a column for each channel.
class convolver_t {
public:
    convolver_t() = default;
    convolver_t(const window_t &window, const filter_t &filter, int64_t pixel_stride);

    int64_t groups() const { return groups_; }
    int64_t cols() const { return cols_; }
    /// A job is best this wide.
    int64_t block_cols() const { return gemm_.block_cols(); }
    double cycles_per_pixel() const;
    int64_t scratch_bytes(int64_t pixels) const;

    /// `finish` is at the first of the pixels and columns, `weights` at the first of all.
    void run(const image_t &image, int64_t group, range_t pixels, range_t cols,
             const float *weights, const simd::finish_t &finish, std::byte *scratch) const;

private:
    bool is_depthwise_ = false;
    int64_t groups_ = 0, inputs_ = 0, depth_ = 0, cols_ = 0;
    window_table_t table_;
    gemm_t gemm_;
    simd::convolution_microkernels_t microkernels_{};
};

} // namespace graft
