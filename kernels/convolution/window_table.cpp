#include "kernels/convolution/window_table.hpp"

#include <cstring>

namespace graft {

struct window_table_t::writer_t {
    const void **entries;   ///< Of the next run.
    int64_t stride;         ///< From the entries of one run to those of the next.
    const std::byte *zeros; ///< One run of padding.
    std::byte *copies;      ///< Free room for runs that cross the edge.
};

image_t image_t::like(const tensor_t &tensor) {
    image_t image{.strides = {tensor.stride(0)}};
    // An image of lower rank has the last of the spatial axes, as its window does.
    std::copy_backward(tensor.strides.begin() + 1, tensor.strides.end() - 1, image.strides.end());
    return image;
}

window_table_t::window_table_t(const window_t &window, int64_t channels, bool joins_taps,
                               data_type_t type)
    : window_(window), joins_taps_(joins_taps), element_bytes_(bytes_of(type, 1)) {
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

window_table_t window_table_t::for_filter(const window_t &window, int64_t inputs,
                                          int64_t pixel_stride, data_type_t type) {
    // With less than a cache line of channels, a tap alone makes too short an inner loop.
    const bool has_short_taps = bytes_of(type, inputs) < cache_line;
    return {window, inputs, has_short_taps && can_join_taps(window, inputs, pixel_stride), type};
}

int64_t window_table_t::address_bytes(int64_t pixels) const {
    return round_up(runs_ * pixels * int64_t{sizeof(void *)}, cache_line);
}

int64_t window_table_t::scratch_bytes(int64_t pixels) const {
    // At worst, every joined run crosses the edge.
    const int64_t copied_runs = joins_taps_ ? runs_ * pixels : 0;
    const int64_t zero_runs = 1;
    const int64_t bytes = run_depth_ * element_bytes_ * (zero_runs + copied_runs);
    return address_bytes(pixels) + round_up(bytes, cache_line);
}

simd::gathered_t window_table_t::fill(const image_t &image, range_t pixels,
                                      std::byte *scratch) const {
    const window_axis_t &width = window_.axes[2];
    auto *const table = reinterpret_cast<const void **>(scratch);
    std::byte *const zeros = scratch + address_bytes(pixels.size);
    const int64_t run_bytes = run_depth_ * element_bytes_;
    std::memset(zeros, static_cast<int>(image.codes.zero_point), run_bytes);
    writer_t writer{.stride = pixels.size, .zeros = zeros, .copies = zeros + run_bytes};

    for (int64_t pixel = pixels.begin; pixel < pixels.end();) {
        const auto [line, first] = std::div(pixel, width.output);
        const range_t outputs = {first, std::min(width.output - first, pixels.end() - pixel)};
        writer.entries = table + (pixel - pixels.begin);
        for_each_window_row(window_, image, element_bytes_, line, [&](const std::byte *row) {
            fill_row(row, image.pixel_stride() * element_bytes_, outputs, writer);
        });
        pixel += outputs.size;
    }
    return {.runs = table, .stride = pixels.size, .run_depth = run_depth_, .padding = zeros};
}

/// The runs of one row of the window, for some outputs of one line. A null row is padding.
void window_table_t::fill_row(const std::byte *row, int64_t pixel_bytes, range_t outputs,
                              writer_t &writer) const {
    const window_axis_t &width = window_.axes[2];
    // A single tap outside the source is all padding. Joined taps may be partly inside, so they are
    // copied, with zeros for the rest.
    const auto run_at_edge = [&](int64_t output) -> const std::byte * {
        if (!joins_taps_ || row == nullptr) return writer.zeros;
        std::byte *const copy = writer.copies;
        writer.copies = std::copy_n(writer.zeros, run_depth_ * element_bytes_, copy);
        const int64_t first = width.first_input(output);
        const int64_t begin = std::max<int64_t>(first, 0);
        const int64_t end = std::min(first + width.kernel, width.input);
        if (begin < end)
            std::copy(row + begin * pixel_bytes, row + end * pixel_bytes,
                      copy + (begin - first) * pixel_bytes);
        return copy;
    };

    int64_t tap = 0;
    for (const range_t inside : inside_) {
        // The outputs in [begin, end) read this run in place. The others are at an edge.
        const int64_t begin = std::clamp(inside.begin, outputs.begin, outputs.end());
        const int64_t end = row == nullptr ? begin : std::clamp(inside.end(), begin, outputs.end());
        const void **entry = writer.entries;
        writer.entries += writer.stride;

        for (int64_t output = outputs.begin; output < begin; ++output)
            *entry++ = run_at_edge(output);
        const int64_t step = width.stride * pixel_bytes;
        int64_t offset = (width.first_input(begin) + tap * width.dilation) * pixel_bytes;
#pragma GCC unroll 4
        for (int64_t output = begin; output < end; ++output, offset += step)
            *entry++ = row + offset;
        for (int64_t output = end; output < outputs.end(); ++output)
            *entry++ = run_at_edge(output);
        ++tap;
    }
}

} // namespace graft
