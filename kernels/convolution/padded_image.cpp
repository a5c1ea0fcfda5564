#include "kernels/convolution/padded_image.hpp"

#include <cstring>
#include <numeric>

#include "kernels/matmul/panels.hpp"

namespace graft {

std::optional<padded_image_t> padded_image_t::of(const window_t &window, int64_t batch,
                                                 int64_t inputs, data_type_t type,
                                                 const simd::dot_t &dot) {
    const auto &[depth, height, width] = window.axes;
    const bool is_flat = depth.input == 1 && depth.output == 1 && depth.kernel == 1 &&
                         depth.pad_begin == 0 && width.pad_begin >= 0;
    const int64_t channel_bytes = inputs * simd::source_bits(dot.source) / 8;
    if (!dot.is_matrix_unit() || !is_flat || channel_bytes % cache_line != 0) return std::nullopt;

    padded_image_t image;
    image.height_ = height;
    image.width_ = width;
    image.batch_ = batch;
    image.inputs_ = inputs;
    image.type_ = type;
    image.loops_ = simd::source_stagers_for(type, dot.source);
    image.channel_bytes_ = channel_bytes;
    // The rows of a tile would otherwise fall into a few sets of L1.
    image.pixel_bytes_ = channel_bytes + (channel_bytes % (8 * cache_line) == 0 ? cache_line : 0);
    // The padding before a line also serves as that after the one above.
    const int64_t padded_width = (width.output - 1) * width.stride + width.span();
    const int64_t line_pixels = std::max(std::min(width.pad_begin + width.input, padded_width),
                                         padded_width - width.pad_begin);
    image.line_rows_ = std::max(width.output, ceil_div(line_pixels, width.stride));
    image.reach_ = (height.span() - 1) / height.stride;
    for (int64_t tap = 0; tap < height.kernel; ++tap)
        add_once(image.phases_, tap * height.dilation % height.stride);

    // Gathering costs about as much as a sixth more rows do.
    const int64_t pixels = batch * window.pixels();
    const bool wastes_little = image.row_of(pixels - 1) < pixels + pixels / 6;
    // A short task copies a window's whole reach for each of its pixels.
    constexpr int64_t usual_task = 512;
    const int64_t copied =
        std::ssize(image.phases_) *
        ((usual_task + image.reach_ * image.line_rows_) * width.stride + width.span());
    if (!wastes_little || 2 * copied > usual_task * window.taps()) return std::nullopt;
    return image;
}

int64_t padded_image_t::row_of(int64_t pixel) const {
    const auto [line, x] = std::div(pixel, width_.output);
    return (line + line / height_.output * reach_) * line_rows_ + x;
}

void padded_image_t::plan(int64_t pixels) {
    const int64_t line_ends = ceil_div(pixels - 1, width_.output);
    const int64_t image_ends = std::min(batch_ - 1, ceil_div(line_ends, height_.output));
    most_rows_ =
        pixels + line_ends * (line_rows_ - width_.output) + image_ends * reach_ * line_rows_;
    const int64_t plane_pixels = (most_rows_ + reach_ * line_rows_) * width_.stride + width_.span();
    plane_bytes_ = plane_pixels * pixel_bytes_;

    for (int64_t y = 0; y < height_.span(); y += height_.dilation) {
        const int64_t plane = std::ranges::find(phases_, y % height_.stride) - phases_.begin();
        for (int64_t x = 0; x < width_.span(); x += width_.dilation) {
            const int64_t position = y / height_.stride * line_rows_ * width_.stride + x;
            const int64_t tap = plane * plane_bytes_ + position * pixel_bytes_;
            for (int64_t byte = 0; byte < channel_bytes_; byte += cache_line)
                steps_.push_back(tap + byte);
        }
    }
}

int64_t padded_image_t::scratch_bytes() const {
    return std::ssize(phases_) * plane_bytes_ + bytes_of(dnnl_s32, most_rows_);
}

padded_image_t::staged_t padded_image_t::stage(const image_t &image, range_t pixels,
                                               std::byte *scratch) const {
    const int64_t first_row = row_of(pixels.begin);
    const int64_t rows = row_of(pixels.end() - 1) + 1 - first_row;
    GRAFT_ASSERT(rows <= most_rows_);
    const range_t positions = {first_row * width_.stride,
                               (rows - 1 + reach_ * line_rows_) * width_.stride + width_.span()};
    std::byte *next = scratch;
    for (const int64_t phase : phases_)
        fill_plane(image, phase, positions, std::exchange(next, next + plane_bytes_));
    auto *map = reinterpret_cast<int32_t *>(next);
    std::fill_n(map, rows, simd::narrow_finish_t::no_row);
    map_rows(pixels, map);
    return {.a = {.data = scratch, .stride = width_.stride * pixel_bytes_, .steps = steps_.data()},
            .rows = rows,
            .row_map = map};
}

void padded_image_t::map_rows(range_t pixels, int32_t *map) const {
    const int64_t first_row = row_of(pixels.begin);
    for (int64_t pixel = pixels.begin; pixel < pixels.end();) {
        const int64_t count = std::min(width_.output - pixel % width_.output, pixels.end() - pixel);
        int32_t *line = map + (row_of(pixel) - first_row);
        std::iota(line, line + count, static_cast<int32_t>(pixel - pixels.begin));
        pixel += count;
    }
}

void padded_image_t::fill_plane(const image_t &image, int64_t phase, range_t positions,
                                std::byte *to) const {
    const int zero = static_cast<int>(image.codes.zero_point) + shift_of_codes(type_, dnnl_u8);
    const int64_t line_pixels = line_rows_ * width_.stride;
    for (int64_t position = positions.begin; position < positions.end();) {
        const auto [line, first] = std::div(position, line_pixels);
        const int64_t end = std::min(line_pixels, first + positions.end() - position);
        const auto [item, own_line] = std::div(line, height_.output + reach_);
        const int64_t y = height_.first_input(own_line) + phase;
        const bool is_inside = item < batch_ && y >= 0 && y < height_.input;

        const int64_t data_begin = std::clamp(width_.pad_begin, first, end);
        const int64_t data_end =
            is_inside ? std::clamp(width_.pad_begin + width_.input, first, end) : data_begin;
        const auto at = [&](int64_t x) { return to + (x - first) * pixel_bytes_; };
        std::memset(to, zero, at(data_begin) - to);
        if (data_begin < data_end) {
            const int64_t element = item * image.batch_stride() + y * image.row_stride() +
                                    (data_begin - width_.pad_begin) * image.pixel_stride();
            loops_.convert(image.data + bytes_of(type_, element),
                           bytes_of(type_, image.pixel_stride()),
                           {at(data_begin), pixel_bytes_, data_end - data_begin, inputs_}, nullptr);
        }
        std::memset(at(data_end), zero, at(end) - at(data_end));
        to = at(end);
        position += end - first;
    }
}

} // namespace graft
