#include "kernels/convolution/inverted_residual_kernel.hpp"

#include <numeric>

namespace graft {
namespace {

/// A step has about so many pixels, to fill the microkernel's strips.
constexpr int64_t step_pixels = 48;
/// A wide tensor up to this size for each worker stays in L2 without any help.
constexpr int64_t cached_bytes = 128 * 1024;

} // namespace

refusal_t inverted_residual_kernel_t::compile_impl(const context_t &context) {
    const convolution_t &middle = problems_[depthwise];
    if (middle.window.rank != 2 || !middle.filter.is_depthwise())
        return "the middle convolution is not depthwise in two dimensions";
    for (const stage_t stage : {expand, depthwise, project}) {
        const convolution_t &problem = problems_[stage];
        const std::optional<finishing_t> finishing = finishing_of(context, problem);
        if (stage != depthwise && (!problem.window.is_pointwise() || problem.filter.groups != 1))
            return "an outer convolution is not pointwise";
        if (problem.order != middle.order || problem.filter.weights.rank() != 3)
            return "the layouts of the convolutions differ";
        if (!finishing || (stage != project && finishing->residual))
            return "an activation is more than a clamp, or a tensor is not f32 with its channels "
                   "last";
        finishings_[stage] = *finishing;
    }

    const window_axis_t &height = middle.window.axes[1], &width = middle.window.axes[2];
    const int64_t batch = middle.source.dim(0), wide = middle.filter.outputs();
    source_ = image_t::like(problems_[expand].source);
    double cycles = 0;
    for (const stage_t stage : {expand, depthwise, project}) {
        convolvers_[stage] = convolver_t(problems_[stage].window, problems_[stage].filter,
                                         stage == expand ? source_.strides.back() : wide);
        cycles +=
            convolvers_[stage].cycles_per_pixel() * static_cast<double>(problems_[stage].pixels());
    }
    const int workers = workers_for(cycles, context.threads);
    if (bytes_of(dnnl_f32, middle.source.size()) <= cached_bytes * workers)
        return "the wide tensor fits the cache as it is";
    band_rows_ = ceil_div(height.output,
                          batch >= 4 * workers ? 1 : workers / std::gcd<int64_t>(batch, workers));
    if (band_rows_ < height.output &&
        band_rows_ * height.stride < 2 * (height.span() - height.stride))
        return "the bands of so many threads would overlap too much";
    bands_ = ceil_div(height.output, band_rows_);
    will_split({workers, batch * bands_});
    step_rows_ = std::min(ceil_div(step_pixels, width.output), band_rows_);

    ring_ = {.strides = {0, 0, width.input * wide, wide},
             .ring = (step_rows_ - 1) * height.stride + height.span()};
    filtered_ = {.strides = {0, 0, width.output * wide, wide}};
    ring_scratch_ = reserve_scratch(bytes_of(dnnl_f32, ring_.ring * ring_.strides[2]), workers);
    filtered_scratch_ =
        reserve_scratch(bytes_of(dnnl_f32, step_rows_ * filtered_.strides[2]), workers);
    int64_t bytes = 0;
    for (const stage_t stage : {expand, depthwise, project}) {
        add_filter(context, problems_[stage].filter, filter_packer_t::layout_t::panels);
        bytes = std::max(bytes, convolvers_[stage].scratch_bytes(stage == expand
                                                                     ? ring_.ring * width.input
                                                                     : step_rows_ * width.output));
    }
    scratch_ = reserve_scratch(bytes, workers);
    will_cache_filters(context);
    will_read(problems_[expand].source);
    will_finish(finishings_[project]);
    return nullptr;
}

void inverted_residual_kernel_t::execute_impl(const call_t &call) const {
    prepare_filters(call, fetch_packed(call));
    call.parallel_for(split(), [this](const frame_t &frame, int64_t task, int worker) {
        run_task(frame, task, worker);
    });
}

void inverted_residual_kernel_t::run_task(const frame_t &frame, int64_t task, int worker) const {
    const window_axis_t &height = problems_[depthwise].window.axes[1],
                        &width = problems_[depthwise].window.axes[2];
    auto *const ring = ring_scratch_.of<float>(frame, worker), *const filtered =
                                                                   filtered_scratch_.of<float>(
                                                                       frame, worker);
    const auto run = [&](stage_t stage, const image_t &image, range_t pixels,
                         const simd::finish_t &finish) {
        convolvers_[stage].run(image, 0, pixels, {0, convolvers_[stage].cols()},
                               weights(frame, stage), finish, scratch_.of(frame, worker));
    };
    const auto into = [&](stage_t stage, float *rows) {
        return simd::finish_t{.bias = bias(frame, stage),
                              .out = rows,
                              .out_stride = ring_.strides.back(),
                              .low = finishings_[stage].low,
                              .high = finishings_[stage].high};
    };
    const image_t source = source_.at(frame.at(problems_[expand].source));
    const simd::finish_t finish = finishings_[project].in(frame, bias(frame, project));

    const int64_t image = task / bands_;
    const range_t band = range_t::block(task % bands_, band_rows_, height.output);
    int64_t expanded = 0;
    for (int64_t row = band.begin; row < band.end(); row += step_rows_) {
        const int64_t rows = std::min(step_rows_, band.end() - row);
        const int64_t needed =
            std::min(height.first_input(row + rows - 1) + height.span(), height.input);
        for (expanded = std::max(expanded, height.first_input(row)); expanded < needed;) {
            const int64_t place = expanded % ring_.ring,
                          count = std::min(needed - expanded, ring_.ring - place);
            run(expand, source,
                {(image * height.input + expanded) * width.input, count * width.input},
                into(expand, ring + place * ring_.strides[2]));
            expanded += count;
        }
        run(depthwise, ring_.at(ring), {row * width.output, rows * width.output},
            into(depthwise, filtered));
        run(project, filtered_.at(filtered), {0, rows * width.output},
            finish.from((image * height.output + row) * width.output, 0));
    }
}

} // namespace graft
