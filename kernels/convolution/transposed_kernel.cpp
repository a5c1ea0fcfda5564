#include "kernels/convolution/transposed_kernel.hpp"

#include <numeric>

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/convolver.hpp"

namespace graft {
namespace {

/// Along one axis, the outputs that lie a whole number of strides apart. The same taps reach them
/// all, and from one to the next the inputs move on by one.
struct axis_phase_t {
    int64_t first_output;
    std::vector<int64_t> taps; ///< In the order of the inputs that they read.
    window_axis_t window;      ///< Of the convolution that yields those outputs.
};

/// Those that some tap reaches.
std::vector<axis_phase_t> phases_of(const window_axis_t &axis) {
    const int64_t common = std::gcd(axis.stride, axis.dilation);
    const int64_t tap_step = axis.stride / common;
    std::vector<axis_phase_t> phases;
    for (int64_t last = std::max<int64_t>(axis.kernel - tap_step, 0); last < axis.kernel; ++last) {
        // Where the last tap puts input 0.
        const int64_t reach = last * axis.dilation - axis.pad_begin;
        axis_phase_t phase{.first_output = (reach % axis.stride + axis.stride) % axis.stride};
        for (int64_t tap = last; tap >= 0; tap -= tap_step)
            phase.taps.push_back(tap);
        phase.window = {.input = axis.input,
                        .output = ceil_div(axis.output - phase.first_output, axis.stride),
                        .kernel = std::ssize(phase.taps),
                        .dilation = axis.dilation / common,
                        .pad_begin = (reach - phase.first_output) / axis.stride};
        phases.push_back(std::move(phase));
    }
    return phases;
}

/// A task has a range of the result's pixels. It convolves those of each phase, puts them in their
/// places in a tile, and runs the epilogue on that. Each phase's taps are packed side by side.
class transposed_kernel_t final : public convolution_base_t {
public:
    explicit transposed_kernel_t(convolution_t problem)
        : problem_(std::move(problem)), image_(image_t::like(problem_.source)) {}

    const char *name() const override { return "transposed_convolution"; }

private:
    struct phase_t {
        std::array<int64_t, 3> first_output;
        window_t window;
        convolver_t convolver;
    };

    refusal_t compile_impl(const context_t &context) override {
        if (const refusal_t refusal = will_run_epilogue(context, problem_, epilogue_))
            return refusal;
        will_convolve(problem_);
        list_phases(context.machine);
        add_filter(context, problem_.filter, filter_packer_t::direct_layout(problem_.filter));

        // A pixel takes one phase's taps, and a task reads the weights of all.
        const convolver_t &typical = phases_.front().convolver;
        product_work_t work = typical.work_for(problem_.pixels());
        work.cycles_per_weight *= static_cast<double>(phases_.size());
        work.cycles_per_result += epilogue_.cycles_per_element();
        tiling_ = tiling_t(work, context.machine);
        const int workers = will_run(name(), tiling_.loop()).workers;
        will_cache_filters(workers);

        int64_t convolver_bytes = 0;
        for (const phase_t &phase : phases_)
            convolver_bytes =
                std::max(convolver_bytes, phase.convolver.scratch_bytes(tiling_.tile_rows()));
        convolver_scratch_ = reserve_private(convolver_bytes, workers);
        phase_tile_ = reserve_private(bytes_of(dnnl_f32, tiling_.tile_floats()), workers);
        tile_ = reserve_private(bytes_of(dnnl_f32, tiling_.tile_floats()), workers);
        epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
        return nullptr;
    }

    void list_phases(const machine_t &machine) {
        const auto &[depth, height, width] = problem_.window.axes;
        std::vector<int64_t> &places = problem_.filter.tap_places;
        places.resize(problem_.window.taps());
        int64_t placed = 0;
        int64_t reached_pixels = 0;
        const auto add = [&](const axis_phase_t &z, const axis_phase_t &y, const axis_phase_t &x) {
            const window_t window{{z.window, y.window, x.window}, problem_.window.rank};
            phases_.push_back({.first_output = {z.first_output, y.first_output, x.first_output},
                               .window = window,
                               .convolver = {window, problem_.filter, image_.pixel_stride(),
                                             machine, dnnl_f32, placed}});
            reached_pixels += window.pixels();
            for (const int64_t z_tap : z.taps)
                for (const int64_t y_tap : y.taps)
                    for (const int64_t x_tap : x.taps)
                        places[(z_tap * height.kernel + y_tap) * width.kernel + x_tap] = placed++;
        };
        for (const axis_phase_t &z : phases_of(depth))
            for (const axis_phase_t &y : phases_of(height))
                for (const axis_phase_t &x : phases_of(width))
                    add(z, y, x);
        has_gaps_ = reached_pixels < problem_.window.pixels();
    }

    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        return unshared(epilogue_.inplace_pairs());
    }

    void execute_impl(const call_t &call) const override {
        prepare_filters(call, fetch_packed(call));
        call.parallel_for(tiling_.loop().split,
                          [this](const frame_t &frame, int64_t task, int worker) {
                              run_task(frame, task, worker);
                          });
    }

    void run_task(const frame_t &frame, int64_t task, int worker) const {
        const auto [group, pixels, cols] = tiling_.tile(task);
        const range_t channels = {group * phases_.front().convolver.cols() + cols.begin, cols.size};
        const tile_t tile = {tile_.in<float>(frame.scratch, worker), cols.size};
        const simd::finish_t finish{.bias = bias(frame) + channels.begin,
                                    .out = phase_tile_.in<float>(frame.scratch, worker),
                                    .out_stride = tile.stride};
        for (int64_t row = 0; has_gaps_ && row < pixels.size; ++row)
            std::copy_n(finish.bias, cols.size, tile.data + row * tile.stride);

        for (const phase_t &phase : phases_) {
            const int64_t first = pixels_before(phase, pixels.begin);
            const range_t own = {first, pixels_before(phase, pixels.end()) - first};
            if (own.size == 0) continue;
            phase.convolver.run(image_.at(frame.at(problem_.source)), group, own, cols,
                                weights(frame), finish,
                                convolver_scratch_.in(frame.scratch, worker));
            interleave(phase, own, finish.out, tile, pixels.begin);
        }
        epilogue_.run(frame, epilogue_scratch_.in(frame.scratch, worker), pixels, channels,
                      {&tile, 1});
    }

    /// How many of the phase's pixels come before this one of the result.
    int64_t pixels_before(const phase_t &phase, int64_t pixel) const {
        int64_t inner_pixels = problem_.window.pixels();
        int64_t count = pixel / inner_pixels;
        bool is_in_phase = true; // Along the axes so far.
        for (size_t i = 0; i < phase.first_output.size(); ++i) {
            const window_axis_t &axis = problem_.window.axes[i];
            inner_pixels /= axis.output;
            const int64_t distance = pixel / inner_pixels % axis.output - phase.first_output[i];
            count *= phase.window.axes[i].output;
            if (is_in_phase) count += ceil_div(distance, axis.stride);
            is_in_phase &= distance % axis.stride == 0;
        }
        return count;
    }

    /// The number in the result of one of the phase's pixels.
    int64_t place_of(const phase_t &phase, int64_t pixel) const {
        int64_t inner_pixels = phase.window.pixels();
        int64_t place = pixel / inner_pixels;
        for (size_t i = 0; i < phase.first_output.size(); ++i) {
            const window_axis_t &axis = problem_.window.axes[i];
            inner_pixels /= phase.window.axes[i].output;
            const int64_t at = pixel / inner_pixels % phase.window.axes[i].output;
            place = place * axis.output + phase.first_output[i] + at * axis.stride;
        }
        return place;
    }

    /// Copies the rows of a phase's pixels into the tile, a line of the image at a time.
    void interleave(const phase_t &phase, range_t own, float *rows, const tile_t &tile,
                    int64_t first_in_tile) const {
        const int64_t width = phase.window.axes[2].output;
        for (int64_t pixel = own.begin, count = 0; pixel < own.end(); pixel += count) {
            count = std::min(width - pixel % width, own.end() - pixel);
            converter_.load(
                {.data = rows + (pixel - own.begin) * tile.stride,
                 .row_stride = tile.stride,
                 .col_stride = 1,
                 .floats = tile.data + (place_of(phase, pixel) - first_in_tile) * tile.stride,
                 .floats_stride = problem_.window.axes[2].stride * tile.stride,
                 .rows = count,
                 .cols = tile.stride});
        }
    }

    convolution_t problem_;
    image_t image_;
    std::vector<phase_t> phases_;
    bool has_gaps_ = false; ///< Whether no tap reaches some pixels, which are then just the bias.
    tiling_t tiling_;
    row_program_t epilogue_;
    simd::converter_t converter_ = simd::converter_for(dnnl_f32);
    private_scratch_t convolver_scratch_;
    private_scratch_t phase_tile_;
    private_scratch_t tile_;
    private_scratch_t epilogue_scratch_;
};

} // namespace

refusal_t emit_transposed_convolution(const context_t &context, kernel_list_t &kernels,
                                      convolution_t problem) {
    return emit<transposed_kernel_t>(context, kernels, std::move(problem));
}

} // namespace graft
