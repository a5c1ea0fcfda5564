#include "kernels/convolution/convolver.hpp"

namespace graft {
namespace {

/// A block of weights and the next one share L2 with the source.
constexpr int64_t block_floats = 48 * 1024, least_block_cols = 64;

/// Below so many, a tap alone makes too short an inner loop.
constexpr int64_t few_channels = 16;
/// A depthwise filter goes through its table so fast that this has to stay in L1.
constexpr int64_t depthwise_pixels = 64;

} // namespace

convolver_t::convolver_t(const window_t &window, const filter_t &filter, int64_t pixel_stride)
    : is_depthwise_(filter.is_depthwise()), groups_(is_depthwise_ ? 1 : filter.groups),
      inputs_(filter.inputs()), depth_(filter.taps() * inputs_), cols_(filter.outputs() / groups_),
      microkernels_(simd::convolution_microkernels()) {
    const window_axis_t &width = window.axes[2];
    const bool joins_taps = !is_depthwise_ && inputs_ < few_channels && pixel_stride == inputs_ &&
                            width.kernel > 1 && width.dilation == 1;
    table_ = window_table_t(window, is_depthwise_ ? cols_ : inputs_, joins_taps);
    // Shallow filters take wide blocks, so that the result is written in long runs.
    const int64_t cols = std::clamp<int64_t>(block_floats / 2 / depth_, least_block_cols, 1024);
    gemm_ = gemm_t::blocked({dnnl_f32, depth_, cols_}, block_floats / least_block_cols, cols);
}

double convolver_t::cycles_per_pixel() const {
    // A multiply-add takes a sixteenth of a cycle, or twice that if it needs a load of its own.
    return static_cast<double>(groups_ * cols_ * (depth_ + 4)) / (is_depthwise_ ? 8 : 16);
}

int64_t convolver_t::scratch_bytes(int64_t pixels) const {
    return table_.scratch_bytes(pixels) + bytes_of(dnnl_f32, pixels * block_cols());
}

void convolver_t::run(const image_t &image, int64_t group, range_t pixels, range_t cols,
                      const float *weights, const simd::finish_t &finish,
                      std::byte *scratch) const {
    const auto weights_at = [&](int64_t col) {
        return reinterpret_cast<const std::byte *>(weights) +
               gemm_.offset(0, group * round_up(cols_, panel_cols()) + col);
    };
    if (is_depthwise_) {
        for (int64_t done = 0; done < pixels.size; done += depthwise_pixels) {
            const range_t part = {pixels.begin + done,
                                  std::min(depthwise_pixels, pixels.size - done)};
            microkernels_.depthwise({.b = weights_at(cols.begin),
                                     .panel_stride = gemm_.panel_stride(),
                                     .rows = part.size,
                                     .cols = cols.size,
                                     .depth = depth_},
                                    table_.fill(image.at(image.data + cols.begin), part, scratch),
                                    finish.from(done, 0));
        }
        return;
    }
    simd::gathered_t windows = table_.fill(image.at(image.data + group * inputs_), pixels, scratch);
    auto *sums = reinterpret_cast<float *>(scratch + table_.scratch_bytes(pixels.size));
    gemm_.for_each_block({.b = weights_at(cols.begin),
                          .c = sums,
                          .c_stride = block_cols(),
                          .rows = pixels.size,
                          .cols = cols.size,
                          .depth = depth_,
                          .next_b = cols.end() < cols_ ? weights_at(cols.end()) : nullptr},
                         [&](simd::product_t block, int64_t k, int64_t col) {
                             block.c = sums;
                             windows.first_k = k;
                             microkernels_.gathered(block, windows, finish.from(0, col),
                                                    k + block.depth == depth_);
                         });
}

} // namespace graft
