#include "kernels/convolution/pooling_kernel.hpp"

#include <limits>

namespace graft {
namespace {

/// The first input that an output reads along the axis, and how many it reads.
range_t taps_inside(const window_axis_t &axis, int64_t output) {
    const int64_t first = axis.first_input(output);
    if (first >= 0 && first + axis.span() <= axis.input) return {first, axis.kernel};
    const auto taps_before = [&](int64_t input) {
        return std::min(ceil_div(std::max<int64_t>(input - first, 0), axis.dilation), axis.kernel);
    };
    const int64_t in_padding = taps_before(0);
    return {.begin = first + in_padding * axis.dilation,
            .size = taps_before(axis.input) - in_padding};
}

} // namespace

pooling_kernel_t::pooling_kernel_t(const op_t &op, const window_t &window, tensor_t source,
                                   tensor_t result)
    : window_(window), source_(std::move(source)), result_(std::move(result)),
      takes_maximum_(op.kind == kind_t::MaxPool),
      counts_padding_(!takes_maximum_ && !op.get<bool>(attr_t::exclude_pad)),
      microkernel_(simd::pooling_microkernel(takes_maximum_, window.taps())) {}

refusal_t pooling_kernel_t::compile_impl(const context_t &context) {
    will_read(source_);
    will_write(result_);
    pixels_ = source_.dim(0) * window_.pixels();

    constexpr double fixed_cycles_per_tap = 2;
    constexpr double channels_per_cycle = 8;
    // To set up a window and store its result costs as much as so many taps.
    constexpr int64_t overhead_taps = 4;
    const int64_t channels = source_.dim(-1);
    const double per_tap =
        fixed_cycles_per_tap + static_cast<double>(channels) / channels_per_cycle;
    const double cycles = static_cast<double>(pixels_) *
                          static_cast<double>(window_.taps() + overhead_taps) * per_tap;
    const int workers = workers_for(cycles, context.machine.cores);
    task_pixels_ = ceil_div(pixels_, tasks_for(workers));

    // Global pooling has a single pixel for each image, so its channels are shared out too.
    constexpr int64_t channel_unit = 64; // Whole vectors on every CPU.
    const int64_t pixel_tasks = ceil_div(pixels_, task_pixels_);
    const int64_t wanted_blocks = task_pixels_ == 1 ? ceil_div(workers, pixel_tasks) : 1;
    task_channels_ = std::min(channels, round_up(ceil_div(channels, wanted_blocks), channel_unit));
    channel_tasks_ = ceil_div(channels, task_channels_);

    loop_t loop = loop_t::of_items(pixels_, task_pixels_, cycles, workers);
    loop.split.tasks *= channel_tasks_;
    loop.task_cycles *= static_cast<double>(task_channels_) / static_cast<double>(channels);
    split_ = will_run(name(), loop);
    return nullptr;
}

void pooling_kernel_t::execute_impl(const call_t &call) const {
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int) {
        const range_t pixels = range_t::block(task / channel_tasks_, task_pixels_, pixels_);
        const range_t channels =
            range_t::block(task % channel_tasks_, task_channels_, source_.dim(-1));
        pool(frame, pixels, channels);
    });
}

/// Only a single pixel may come with a part of the channels.
void pooling_kernel_t::pool(const frame_t &frame, range_t pixels, range_t channels) const {
    const auto &[depth, height, width] = window_.axes;
    const image_t image = image_t::like(source_).at(frame.at(source_));
    const auto &[batch_stride, z_stride, y_stride, x_stride] = image.strides;
    simd::pooling_job_t job{.tap_strides = {depth.dilation * z_stride, height.dilation * y_stride,
                                            width.dilation * x_stride},
                            .window_stride = width.stride * x_stride,
                            .channels = channels.size};
    // From this output on, a window crosses the right edge.
    const int64_t right_edge = ceil_div(
        std::max<int64_t>(width.input + width.pad_begin - width.span() + 1, 0), width.stride);

    // A line is a row of the output. Lines and planes count through the whole batch.
    for (int64_t pixel = pixels.begin; pixel < pixels.end();) {
        const int64_t line = pixel / width.output;
        const int64_t plane = line / height.output;
        const int64_t batch = plane / depth.output;
        const range_t z = taps_inside(depth, plane % depth.output);
        const range_t y = taps_inside(height, line % height.output);
        const int64_t row_offset = batch * batch_stride + z.begin * z_stride + y.begin * y_stride;
        const int64_t line_end = std::min(pixels.end(), (line + 1) * width.output);
        for (; pixel < line_end; pixel += job.pixels) {
            const int64_t output = pixel - line * width.output;
            const range_t x = taps_inside(width, output);
            const int64_t taps = z.size * y.size * x.size;
            // The windows that neither side cuts short make one job. Each other is one by itself.
            const bool has_full_width = x.size == width.kernel;
            job.pixels = has_full_width ? std::min(line_end - pixel, right_edge - output) : 1;
            job.result = reinterpret_cast<float *>(frame.at(result_)) + pixel * source_.dim(-1) +
                         channels.begin;
            if (taps == 0) {
                // The window lies wholly in the padding. These are the values that oneDNN gives.
                std::fill_n(job.result, job.pixels * job.channels,
                            takes_maximum_ ? std::numeric_limits<float>::lowest() : 0);
                continue;
            }
            job.corner = reinterpret_cast<const float *>(image.data) + row_offset +
                         x.begin * x_stride + channels.begin;
            job.taps = {z.size, y.size, x.size};
            job.divisor = static_cast<float>(counts_padding_ ? window_.taps() : taps);
            microkernel_(job);
        }
    }
}

} // namespace graft
