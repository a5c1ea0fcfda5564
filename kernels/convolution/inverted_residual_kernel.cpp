#include "kernels/convolution/inverted_residual_kernel.hpp"

#include <numeric>

namespace graft {
namespace {

/// A step has about so many pixels, to fill the microkernel's strips.
constexpr int64_t step_pixels = 48;
/// With so many images for each worker, whole images share out evenly enough.
constexpr int64_t ample_images_per_worker = 4;

} // namespace

refusal_t inverted_residual_kernel_t::compile_impl(const context_t &context) {
    const convolution_t &middle = problems_[depthwise];
    if (middle.window.rank != 2 || !middle.filter.is_depthwise())
        return "the middle convolution is not depthwise in two dimensions";
    for (const stage_t stage : {expand, depthwise, project}) {
        const convolution_t &problem = problems_[stage];
        const std::optional<finishing_t> finishing = finishing_of(context, problem.followed_sums());
        if (stage != depthwise && (!problem.window.is_pointwise() || problem.filter.groups != 1))
            return "an outer convolution is not pointwise";
        if (problem.order != middle.order || problem.filter.weights.rank() != 3)
            return "the layouts of the convolutions differ";
        if (!finishing || (stage != project && finishing->residual))
            return "an activation is more than a clamp, or a tensor is not f32 with its channels "
                   "last";
        finishings_[stage] = *finishing;
    }

    source_ = image_t::like(problems_[expand].source);
    double cycles = 0;
    for (const stage_t stage : {expand, depthwise, project}) {
        const convolution_t &problem = problems_[stage];
        const int64_t pixel_stride =
            stage == expand ? source_.pixel_stride() : middle.filter.outputs();
        convolvers_[stage] =
            convolver_t(problem.window, problem.filter, pixel_stride, context.machine);
        cycles += convolvers_[stage].work_for(problem.pixels()).uncut_cycles();
        add_filter(context, problem.filter, filter_packer_t::direct_layout(problem.filter));
    }
    if (const refusal_t refusal = cut_into_bands(cycles, context.machine)) return refusal;
    reserve_buffers();
    will_cache_filters(split_.workers);
    will_read(problems_[expand].source);
    will_finish(finishings_[project]);
    return nullptr;
}

refusal_t inverted_residual_kernel_t::cut_into_bands(double cycles, const machine_t &machine) {
    const convolution_t &middle = problems_[depthwise];
    const window_axis_t &height = middle.window.axes[1];
    const int workers = workers_for(cycles, machine.cores);
    const int64_t cached_floats = machine.l2_block_floats() / 2 * workers;
    if (middle.source.size() <= cached_floats) return "the wide tensor fits the cache as it is";

    // Whole images are best. Otherwise, the fewest bands that give all workers the same number.
    const int64_t batch = middle.source.dim(0);
    const bool takes_whole_images = batch >= ample_images_per_worker * workers;
    const int64_t wanted_bands =
        takes_whole_images ? 1 : workers / std::gcd<int64_t>(batch, workers);
    band_rows_ = ceil_div(height.output, wanted_bands);
    bands_ = ceil_div(height.output, band_rows_);

    // The halo is the input rows that the windows of two neighbouring bands both read.
    const int64_t own_rows = band_rows_ * height.stride;
    const int64_t halo_rows = bands_ == 1 ? 0 : std::max<int64_t>(height.span() - height.stride, 0);
    if (own_rows < 2 * halo_rows) return "the bands of so many threads would overlap too much";

    // The halo is expanded twice, which is about half of the work on it.
    loop_t loop = loop_t::of_items(batch * bands_, 1, cycles, workers);
    loop.task_cycles *= 1 + static_cast<double>(halo_rows) / static_cast<double>(2 * own_rows);
    split_ = will_run(name(), loop);
    return nullptr;
}

void inverted_residual_kernel_t::reserve_buffers() {
    const convolution_t &middle = problems_[depthwise];
    const window_axis_t &height = middle.window.axes[1];
    const window_axis_t &width = middle.window.axes[2];
    const int64_t channels = middle.filter.outputs();
    step_rows_ = std::min(ceil_div(step_pixels, width.output), band_rows_);
    ring_ = {.strides = {0, 0, width.input * channels, channels},
             .ring_rows = (step_rows_ - 1) * height.stride + height.span()};
    filtered_ = {.strides = {0, 0, width.output * channels, channels}};

    const int64_t ring_pixels = ring_.ring_rows * width.input;
    const int64_t filtered_pixels = step_rows_ * width.output;
    ring_scratch_ = reserve_private(bytes_of(dnnl_f32, ring_pixels * channels), split_.workers);
    filtered_scratch_ =
        reserve_private(bytes_of(dnnl_f32, filtered_pixels * channels), split_.workers);
    convolver_scratch_ =
        reserve_private(std::max({convolvers_[expand].scratch_bytes(ring_pixels),
                                  convolvers_[depthwise].scratch_bytes(filtered_pixels),
                                  convolvers_[project].scratch_bytes(filtered_pixels)}),
                        split_.workers);
}

void inverted_residual_kernel_t::execute_impl(const call_t &call) const {
    prepare_filters(call, fetch_packed(call));
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
        run_task(frame, task, worker);
    });
}

void inverted_residual_kernel_t::run_task(const frame_t &frame, int64_t task, int worker) const {
    const window_axis_t &height = problems_[depthwise].window.axes[1];
    const window_axis_t &width = problems_[depthwise].window.axes[2];
    auto *const ring = ring_scratch_.in<float>(frame.scratch, worker);
    auto *const filtered = filtered_scratch_.in<float>(frame.scratch, worker);
    const auto run_stage = [&](stage_t stage, const image_t &image, range_t pixels,
                               const simd::finish_t &finish) {
        convolvers_[stage].run(image, 0, pixels, {0, convolvers_[stage].cols()},
                               weights(frame, stage), finish,
                               convolver_scratch_.in(frame.scratch, worker));
    };
    const auto finish_into = [&](stage_t stage, float *rows) {
        return simd::finish_t{.bias = bias(frame, stage),
                              .out = rows,
                              .out_stride = ring_.pixel_stride(),
                              .low = finishings_[stage].low,
                              .high = finishings_[stage].high};
    };
    const image_t source = source_.at(frame.at(problems_[expand].source));
    const simd::finish_t finish = finishings_[project].in(frame, 0, 0, bias(frame, project));

    const int64_t image = task / bands_;
    const range_t band = range_t::block(task % bands_, band_rows_, height.output);
    int64_t next_input_row = 0; // The first that is not expanded yet.
    for (int64_t row = band.begin; row < band.end(); row += step_rows_) {
        const int64_t rows = std::min(step_rows_, band.end() - row);

        // Expand the input rows that this step adds. They come in two parts if the ring wraps.
        const int64_t last_row = row + rows - 1;
        const int64_t end_input_row =
            std::min(height.first_input(last_row) + height.span(), height.input);
        next_input_row = std::max(next_input_row, height.first_input(row));
        while (next_input_row < end_input_row) {
            const int64_t slot = next_input_row % ring_.ring_rows;
            const int64_t count = std::min(end_input_row - next_input_row, ring_.ring_rows - slot);
            const int64_t first_input_pixel = (image * height.input + next_input_row) * width.input;
            run_stage(expand, source, {first_input_pixel, count * width.input},
                      finish_into(expand, ring + slot * ring_.row_stride()));
            next_input_row += count;
        }

        const int64_t pixels = rows * width.output;
        const int64_t first_result_pixel = (image * height.output + row) * width.output;
        run_stage(depthwise, ring_.at(ring), {row * width.output, pixels},
                  finish_into(depthwise, filtered));
        run_stage(project, filtered_.at(filtered), {0, pixels}, finish.from(first_result_pixel, 0));
    }
}

} // namespace graft
