// The windows of a convolution as evenly spaced rows, which is how a matrix unit loads its tiles.
#pragma once

#include <vector>

#include "kernels/convolution/window_table.hpp"
#include "kernels/matmul/source_stager.hpp"

namespace graft {

/// Copies the part of an image that a task reads once, with its padding, where im2col would copy it
/// for each tap. A tap is then a fixed offset from the start of a window.
///
/// Windows stay evenly spaced from one line to the next if the padding counts as output too. So the
/// product has a few more rows than there are pixels, and drops them when it finishes. Under a
/// vertical stride, the source's rows are sorted into a plane for each phase.
class padded_image_t {
public:
    /// For a filter with so many inputs. Nothing if gathering the windows is better, or necessary.
    static std::optional<padded_image_t> of(const window_t &window, int64_t batch, int64_t inputs,
                                            data_type_t type, const simd::dot_t &dot);

    /// Lays out the scratch for tasks of up to so many pixels.
    void plan(int64_t pixels);
    int64_t most_rows() const { return most_rows_; }
    int64_t scratch_bytes() const;

    struct staged_t {
        source_rows_t a;
        int64_t rows;
        const int32_t *row_map; ///< Counts pixels from the first.
    };
    staged_t stage(const image_t &image, range_t pixels, std::byte *scratch) const;

private:
    /// The row of the product that a pixel has, if the product begins with the batch.
    int64_t row_of(int64_t pixel) const;
    void map_rows(range_t pixels, int32_t *map) const;
    /// Positions count the pixels of a plane, through the whole batch.
    void fill_plane(const image_t &image, int64_t phase, range_t positions, std::byte *to) const;

    window_axis_t height_;
    window_axis_t width_;
    int64_t batch_ = 1;
    int64_t inputs_ = 0;
    data_type_t type_ = dnnl_f32;
    simd::source_stagers_t loops_{};
    int64_t channel_bytes_ = 0; ///< Of a pixel of the copy.
    int64_t pixel_bytes_ = 0;   ///< From one to the next.
    int64_t line_rows_ = 0;     ///< The rows of the product for one line of the result.
    int64_t reach_ = 0;         ///< The lines of a plane that a window has after its first.
    dims_t phases_;
    int64_t most_rows_ = 0;
    int64_t plane_bytes_ = 0;
    std::vector<int64_t> steps_;
};

} // namespace graft
