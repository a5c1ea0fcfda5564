#include "kernels/convolution/window_table.hpp"

namespace graft {

struct window_table_t::writer_t {
    const float **entries; ///< Of the next run.
    int64_t stride;        ///< From the entries of one run to those of the next.
    const float *zeros;    ///< One run of padding.
    float *copies;         ///< Free room for runs that cross the edge.
};

image_t image_t::like(const tensor_t &tensor) {
    image_t image{.strides = {tensor.stride(0)}};
    // An image of lower rank has the last of the spatial axes, as its window does.
    std::copy_backward(tensor.strides.begin() + 1, tensor.strides.end() - 1, image.strides.end());
    return image;
}

window_table_t::window_table_t(const window_t &window, int64_t channels, bool joins_taps)
    : window_(window), channels_(channels), joins_taps_(joins_taps) {
    const window_axis_t &width = window.axes[2];
    const int64_t taps_per_run = joins_taps ? width.kernel : 1;
    run_depth_ = channels * taps_per_run;
    runs_ = window.taps() / taps_per_run;

    // The first output whose window starts at this input or after it.
    const auto first_output_from = [&](int64_t input) {
        return std::min(ceil_div(std::max<int64_t>(input + width.pad_begin, 0), width.stride),
                        width.output);
    };
    for (int64_t tap = 0; tap < width.kernel; tap += taps_per_run) {
        const int64_t last_tap = tap + taps_per_run - 1;
        const int64_t begin = first_output_from(-tap * width.dilation);
        const int64_t end = first_output_from(width.input - last_tap * width.dilation);
        inside_.push_back({begin, std::max<int64_t>(end - begin, 0)});
    }
}

int64_t window_table_t::address_bytes(int64_t pixels) const {
    return round_up(runs_ * pixels * int64_t{sizeof(float *)}, cache_line);
}

int64_t window_table_t::scratch_bytes(int64_t pixels) const {
    // At worst, every joined run crosses the edge.
    const int64_t copied_runs = joins_taps_ ? runs_ * pixels : 0;
    const int64_t zero_runs = 1;
    const int64_t floats = run_depth_ * (zero_runs + copied_runs);
    return address_bytes(pixels) + round_up(bytes_of(dnnl_f32, floats), cache_line);
}

simd::gathered_t window_table_t::fill(const image_t &image, range_t pixels,
                                      std::byte *scratch) const {
    const auto &[depth, height, width] = window_.axes;
    auto *const table = reinterpret_cast<const float **>(scratch);
    auto *const zeros = reinterpret_cast<float *>(scratch + address_bytes(pixels.size));
    std::fill_n(zeros, run_depth_, 0.0F);
    writer_t writer{.stride = pixels.size, .zeros = zeros, .copies = zeros + run_depth_};

    // A line is a row of the output. Lines and planes count through the whole batch.
    for (int64_t pixel = pixels.begin; pixel < pixels.end();) {
        const int64_t line = pixel / width.output;
        const int64_t plane = line / height.output;
        const int64_t first = pixel % width.output;
        const range_t outputs = {first, std::min(width.output - first, pixels.end() - pixel)};
        const float *const batch = image.data + plane / depth.output * image.batch_stride();
        const int64_t first_z = depth.first_input(plane % depth.output);
        const int64_t first_y = height.first_input(line % height.output);
        writer.entries = table + (pixel - pixels.begin);
        for (int64_t z = first_z; z < first_z + depth.span(); z += depth.dilation) {
            for (int64_t y = first_y; y < first_y + height.span(); y += height.dilation) {
                const bool is_inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
                const int64_t slot = image.ring_rows == 0 ? y : y % image.ring_rows;
                const float *const row =
                    is_inside ? batch + z * image.plane_stride() + slot * image.row_stride()
                              : nullptr;
                fill_row(row, image.pixel_stride(), outputs, writer);
            }
        }
        pixel += outputs.size;
    }
    return {.runs = table, .stride = pixels.size, .run_depth = run_depth_};
}

/// The runs of one row of the window, for some outputs of one line. A null row is padding.
void window_table_t::fill_row(const float *row, int64_t pixel_stride, range_t outputs,
                              writer_t &writer) const {
    const window_axis_t &width = window_.axes[2];
    // A single tap outside the source is all padding. Joined taps may be partly inside, so they are
    // copied, with zeros for the rest.
    const auto run_at_edge = [&](int64_t output) -> const float * {
        if (!joins_taps_ || row == nullptr) return writer.zeros;
        float *const copy = writer.copies;
        writer.copies += run_depth_;
        const int64_t first = width.first_input(output) * channels_;
        const int64_t row_floats = width.input * channels_;
        for (int64_t i = 0; i < run_depth_; ++i) {
            const int64_t from = first + i;
            copy[i] = from >= 0 && from < row_floats ? row[from] : 0;
        }
        return copy;
    };

    int64_t tap = 0;
    for (const range_t inside : inside_) {
        // The outputs in [begin, end) read this run in place. The others are at an edge.
        const int64_t begin = std::clamp(inside.begin, outputs.begin, outputs.end());
        const int64_t end = row == nullptr ? begin : std::clamp(inside.end(), begin, outputs.end());
        const float **entry = writer.entries;
        writer.entries += writer.stride;

        for (int64_t output = outputs.begin; output < begin; ++output)
            *entry++ = run_at_edge(output);
        const int64_t step = width.stride * pixel_stride;
        int64_t offset = (width.first_input(begin) + tap * width.dilation) * pixel_stride;
#pragma GCC unroll 4
        for (int64_t output = begin; output < end; ++output, offset += step)
            *entry++ = row + offset;
        for (int64_t output = end; output < outputs.end(); ++output)
            *entry++ = run_at_edge(output);
        ++tap;
    }
}

} // namespace graft
