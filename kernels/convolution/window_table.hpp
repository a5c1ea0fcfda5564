// The indirection buffer: the addresses of what im2col would copy for each output pixel.
#pragma once

#include "graph/window.hpp"
#include "kernels/call.hpp"
#include "kernels/simd/convolution.hpp"

namespace graft {

/// Pixels with contiguous channels.
struct image_t {
    const std::byte *data = nullptr;
    std::array<int64_t, 4> strides{}; ///< In elements: of the batch, depth, height and width.
    int64_t ring_rows = 0;            ///< If not zero, row y is kept in slot y % ring_rows.
    simd::tensor_scale_t codes;       ///< If the pixels are codes. Their padding is the zero point.

    /// Of [N, spatial axes..., C], with no data yet.
    static image_t like(const tensor_t &tensor);
    image_t at(const void *address) const {
        return {static_cast<const std::byte *>(address), strides, ring_rows, codes};
    }

    int64_t batch_stride() const { return strides[0]; }
    int64_t plane_stride() const { return strides[1]; }
    int64_t row_stride() const { return strides[2]; }
    int64_t pixel_stride() const { return strides[3]; }
};

/// Calls `visit(row)` for each row of the window of one line of the result, with the source's row,
/// or null in the padding. Lines count through the whole batch.
template <class Visit>
void for_each_window_row(const window_t &window, const image_t &image, int64_t element_bytes,
                         int64_t line, const Visit &visit) {
    const auto &[depth, height, width] = window.axes;
    const int64_t plane = line / height.output;
    const int64_t batch = plane / depth.output * image.batch_stride();
    const int64_t first_z = depth.first_input(plane % depth.output);
    const int64_t first_y = height.first_input(line % height.output);
    for (int64_t z = first_z; z < first_z + depth.span(); z += depth.dilation) {
        for (int64_t y = first_y; y < first_y + height.span(); y += height.dilation) {
            const bool is_inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
            const int64_t slot = image.ring_rows == 0 ? y : y % image.ring_rows;
            const int64_t row = batch + z * image.plane_stride() + slot * image.row_stride();
            visit(is_inside ? image.data + row * element_bytes : nullptr);
        }
    }
}

/// The table has an address for each run of each window. A run is a contiguous piece of K: the
/// channels under one tap, or zeros where that is padding. With few channels it is a whole row of
/// taps, so that a first layer still has long inner loops. Only the runs that cross the edge are
/// then copied.
class window_table_t {
public:
    window_table_t() = default;
    window_table_t(const window_t &window, int64_t channels, bool joins_taps,
                   data_type_t type = dnnl_f32);
    /// Whether a row of the window has several taps, and is contiguous in the source.
    static bool can_join_taps(const window_t &window, int64_t inputs, int64_t pixel_stride) {
        const window_axis_t &width = window.axes[2];
        return width.kernel > 1 && width.dilation == 1 && pixel_stride == inputs;
    }
    /// For a dense filter with so many inputs. It joins taps where that is possible and pays.
    static window_table_t for_filter(const window_t &window, int64_t inputs, int64_t pixel_stride,
                                     data_type_t type);

    int64_t run_depth() const { return run_depth_; }
    int64_t scratch_bytes(int64_t pixels) const;
    /// Builds the table of some output pixels in `scratch`. They count through the batch too.
    simd::gathered_t fill(const image_t &image, range_t pixels, std::byte *scratch) const;

private:
    struct writer_t;

    /// The addresses alone. In scratch, a run of zeros and the copied runs follow them.
    int64_t address_bytes(int64_t pixels) const;
    void fill_row(const std::byte *row, int64_t pixel_bytes, range_t outputs,
                  writer_t &writer) const;

    window_t window_;
    bool joins_taps_ = false;
    int64_t element_bytes_ = 0;
    int64_t run_depth_ = 0; ///< The elements in one run.
    int64_t runs_ = 0;      ///< In one window.
    /// For each run of a row of the window, the outputs for which all of it is in the source.
    small_vector_t<range_t> inside_;
};

} // namespace graft
