#include "kernels/convolution/window_table.hpp"

namespace graft {

struct window_table_t::writer_t {
    const float **entries; ///< Of the next run.
    int64_t stride;
    const float *zeros;
    float *copies;
};

image_t image_t::like(const tensor_t &tensor) {
    image_t image{.strides = {tensor.stride(0)}};
    std::copy_backward(tensor.strides.begin() + 1, tensor.strides.end() - 1, image.strides.end());
    return image;
}

window_table_t::window_table_t(const window_t &window, int64_t channels, bool joins_taps)
    : window_(window), channels_(channels), joins_taps_(joins_taps) {
    const window_axis_t &width = window.axes[2];
    const int64_t joined = joins_taps ? width.kernel : 1;
    run_depth_ = channels * joined;
    runs_ = window.taps() / joined;
    const auto first_output_from = [&](int64_t input) {
        return std::min(ceil_div(std::max<int64_t>(input + width.pad_begin, 0), width.stride),
                        width.output);
    };
    for (int64_t tap = 0; tap < width.kernel; tap += joined) {
        const int64_t begin = first_output_from(-tap * width.dilation);
        const int64_t end = first_output_from(width.input - (tap + joined - 1) * width.dilation);
        inside_.push_back({begin, std::max<int64_t>(end - begin, 0)});
    }
}

int64_t window_table_t::scratch_bytes(int64_t pixels) const {
    const int64_t floats = run_depth_ * (1 + (joins_taps_ ? runs_ * pixels : 0));
    return round_up(runs_ * pixels * int64_t{sizeof(float *)}, cache_line) +
           round_up(bytes_of(dnnl_f32, floats), cache_line);
}

simd::gathered_t window_table_t::fill(const image_t &image, range_t pixels,
                                      std::byte *scratch) const {
    const auto &[depth, height, width] = window_.axes;
    auto *const table = reinterpret_cast<const float **>(scratch);
    auto *const zeros = reinterpret_cast<float *>(
        scratch + round_up(runs_ * pixels.size * int64_t{sizeof(float *)}, cache_line));
    std::fill_n(zeros, run_depth_, 0.0F);
    writer_t writer{.stride = pixels.size, .zeros = zeros, .copies = zeros + run_depth_};

    for (int64_t pixel = pixels.begin; pixel < pixels.end();) {
        const int64_t line = pixel / width.output, plane = line / height.output,
                      first = pixel % width.output;
        const range_t outputs = {first, std::min(width.output - first, pixels.end() - pixel)};
        const float *const batch = image.data + plane / depth.output * image.strides[0];
        const int64_t first_z = depth.first_input(plane % depth.output),
                      first_y = height.first_input(line % height.output);
        writer.entries = table + (pixel - pixels.begin);
        for (int64_t z = first_z; z < first_z + depth.span(); z += depth.dilation) {
            for (int64_t y = first_y; y < first_y + height.span(); y += height.dilation) {
                const bool is_inside = z >= 0 && z < depth.input && y >= 0 && y < height.input;
                const int64_t place = image.ring == 0 ? y : y % image.ring;
                fill_row(is_inside ? batch + z * image.strides[1] + place * image.strides[2]
                                   : nullptr,
                         image.strides[3], outputs, writer);
            }
        }
        pixel += outputs.size;
    }
    return {table, pixels.size, run_depth_};
}

/// The runs of one row of the window, for some outputs of one line. A null row is padding.
void window_table_t::fill_row(const float *row, int64_t pixel_stride, range_t outputs,
                              writer_t &writer) const {
    const window_axis_t &width = window_.axes[2];
    const auto at_edge = [&](int64_t output) {
        if (!joins_taps_ || row == nullptr) return writer.zeros;
        float *copy = std::exchange(writer.copies, writer.copies + run_depth_);
        for (int64_t i = 0, from = width.first_input(output) * channels_; i < run_depth_;
             ++i, ++from)
            copy[i] = from >= 0 && from < width.input * channels_ ? row[from] : 0;
        return static_cast<const float *>(copy);
    };
    for (int64_t tap = 0; const range_t inside : inside_) {
        const int64_t begin = std::clamp(inside.begin, outputs.begin, outputs.end());
        const int64_t end = row == nullptr ? begin : std::clamp(inside.end(), begin, outputs.end());
        const float **entry = std::exchange(writer.entries, writer.entries + writer.stride);
        for (int64_t output = outputs.begin; output < begin; ++output)
            *entry++ = at_edge(output);
        const int64_t step = width.stride * pixel_stride;
        int64_t offset = (width.first_input(begin) + tap++ * width.dilation) * pixel_stride;
#pragma GCC unroll 4
        for (int64_t output = begin; output < end; ++output, offset += step)
            *entry++ = row + offset;
        for (int64_t output = end; output < outputs.end(); ++output)
            *entry++ = at_edge(output);
    }
}

} // namespace graft
