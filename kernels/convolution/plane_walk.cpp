#include "kernels/convolution/plane_walk.hpp"

namespace graft {

plane_walk_t::axis_t::axis_t(const window_axis_t &of_window)
    : window(of_window), halo((window.span() - 1) / window.stride) {
    // The remainders repeat after a stride of taps at the latest.
    for (int64_t tap = 0; tap < std::min(window.kernel, window.stride); ++tap)
        add_once(phases, tap * window.dilation % window.stride);
}

range_t plane_walk_t::axis_t::inside(int64_t phase, range_t staged) const {
    const auto first_from = [&](int64_t input) {
        const int64_t distance = std::max<int64_t>(input - input_at(phase, 0), 0);
        return std::clamp(ceil_div(distance, window.stride), staged.begin, staged.end());
    };
    const int64_t begin = first_from(0);
    return {begin, first_from(window.input) - begin};
}

plane_walk_t::plane_walk_t(const problem_t &problem, const machine_t &machine)
    : source_(problem.source), type_(problem.source.type), image_(image_t::like(problem.source)),
      channel_stride_(problem.source.stride(-1)), converter_(simd::converter_for(type_)),
      depth_(problem.window.axes[0]), images_(problem.source.dim(0)), groups_(problem.groups),
      inputs_(problem.source.dim(-1) / groups_), group_outputs_(problem.group_outputs),
      padding_(problem.padding) {
    // Beyond this, one plain sum in f32 is too inaccurate.
    constexpr int64_t max_terms = 4096;
    if (problem.window.taps() * inputs_ > max_terms) return;
    height_ = axis_t(problem.window.axes[1]);
    width_ = axis_t(problem.window.axes[2]);
    choose_patch(machine);
    if (is_feasible_) list_offsets();
}

int64_t plane_walk_t::planes_per_input() const {
    return depth_.kernel * std::ssize(height_.phases) * std::ssize(width_.phases);
}

void plane_walk_t::choose_patch(const machine_t &machine) {
    // The results of a few outputs stay in L1, and the planes in L2.
    const int64_t most_positions = machine.l1_floats() / 8;
    const int64_t most_plane_floats = machine.l2_block_floats() / (inputs_ * planes_per_input());
    const int64_t most_cols = std::min(most_plane_floats / (1 + height_.halo) - width_.halo,
                                       std::max(most_positions, 4 * width_.halo));
    if (most_cols < 1) return;
    is_feasible_ = true;
    patch_cols_ = even_block(width_.window.output, most_cols, 1);
    pitch_ = patch_cols_ + width_.halo;
    // The halo is staged again for each patch, so a tall window takes more rows.
    const int64_t wanted_rows = std::max(most_positions / pitch_, 2 * height_.halo);
    const int64_t most_rows = std::min(wanted_rows, most_plane_floats / pitch_ - height_.halo);
    patch_rows_ = even_block(height_.window.output, std::max<int64_t>(most_rows, 1), 1);
    // An odd number of cache lines keeps the planes in different sets.
    constexpr int64_t line = cache_line / sizeof(float);
    plane_floats_ = (ceil_div((patch_rows_ + height_.halo) * pitch_, line) | 1) * line;

    const int64_t rectangles = images_ * depth_.output *
                               ceil_div(height_.window.output, patch_rows_) *
                               ceil_div(width_.window.output, patch_cols_);
    const double cycles = cycles_per_group() * static_cast<double>(rectangles * groups_);
    const int workers = workers_for(cycles, machine.cores);
    // A task pads its planes once, for all its groups.
    constexpr int64_t most_groups = 8;
    patch_groups_ = std::clamp<int64_t>(rectangles * groups_ / tasks_for(workers), 1,
                                        std::min(groups_, most_groups));
    loop_ = loop_t::of_items(rectangles * ceil_div(groups_, patch_groups_), 1, cycles, workers);
}

double plane_walk_t::cycles_per_group() const {
    // To stage a plane or finish an output: at all, for each row, and for each element.
    constexpr double per_plane = 150;
    constexpr double per_row = 10;
    constexpr double per_element = 0.3;
    const auto cycles_to_move = [&](int64_t planes, int64_t rows) {
        const double row = per_row + per_element * static_cast<double>(pitch_);
        return static_cast<double>(planes) * (per_plane + static_cast<double>(rows) * row);
    };
    // Half of its loads straddle two lines, and a single output has one for each multiply-add.
    constexpr double per_term = 1.25 * cycles_per_multiply_add;
    const int64_t outputs = std::max<int64_t>(group_outputs_, 2);
    const int64_t terms = depth_.kernel * height_.window.kernel * width_.window.kernel * inputs_;
    const int64_t positions = round_up(patch_rows_ * pitch_, simd::plane_overrun / 4);
    return cycles_to_move(inputs_ * planes_per_input(), patch_rows_ + height_.halo) +
           cycles_to_move(group_outputs_, patch_rows_) +
           static_cast<double>(terms * outputs * positions) * per_term;
}

/// The planes lie in the order [input, depth of the tap, phase of the height, phase of the width].
void plane_walk_t::list_offsets() {
    const auto phase_and_shift = [](const axis_t &axis, int64_t tap) {
        const auto [shift, phase] = std::div(tap * axis.window.dilation, axis.window.stride);
        return std::pair{std::ranges::find(axis.phases, phase) - axis.phases.begin(), shift};
    };
    for (int64_t z = 0; z < depth_.kernel; ++z) {
        for (int64_t y = 0; y < height_.window.kernel; ++y) {
            for (int64_t x = 0; x < width_.window.kernel; ++x) {
                const auto [y_phase, y_shift] = phase_and_shift(height_, y);
                const auto [x_phase, x_shift] = phase_and_shift(width_, x);
                const int64_t plane =
                    (z * std::ssize(height_.phases) + y_phase) * std::ssize(width_.phases) +
                    x_phase;
                for (int64_t input = 0; input < inputs_; ++input)
                    offsets_.push_back(
                        static_cast<int32_t>((input * planes_per_input() + plane) * plane_floats_ +
                                             y_shift * pitch_ + x_shift));
            }
        }
    }
}

int64_t plane_walk_t::scratch_bytes() const {
    return bytes_of(dnnl_f32, inputs_ * planes_per_input() * plane_floats_ + simd::plane_overrun);
}

int64_t plane_walk_t::result_floats() const {
    return round_up(patch_rows_ * pitch_, cache_line) + simd::plane_overrun;
}

plane_walk_t::patch_t plane_walk_t::patch_of(int64_t task) const {
    const auto take = [&](int64_t size, int64_t block) {
        const int64_t blocks = ceil_div(size, block);
        return range_t::block(std::exchange(task, task / blocks) % blocks, block, size);
    };
    const range_t x = take(width_.window.output, patch_cols_);
    const range_t y = take(height_.window.output, patch_rows_);
    const range_t z = take(depth_.output, 1);
    const range_t groups = take(groups_, patch_groups_);
    return {.image = task, .groups = groups, .z = z.begin, .y = y, .x = x};
}

void plane_walk_t::pad(const patch_t &patch, float *scratch) const {
    const auto leaves_source = [](const window_axis_t &axis, range_t outputs) {
        return axis.first_input(outputs.begin) < 0 ||
               axis.first_input(outputs.end() - 1) + axis.span() > axis.input;
    };
    if (leaves_source(depth_, {patch.z, 1}) || leaves_source(height_.window, patch.y) ||
        leaves_source(width_.window, patch.x))
        std::fill_n(scratch, scratch_bytes() / sizeof(float), padding_);
}

simd::plane_job_t plane_walk_t::stage(const frame_t &frame, const patch_t &patch, int64_t group,
                                      float *scratch) const {
    const range_t rows = {patch.y.begin, patch.y.size + height_.halo};
    const range_t cols = {patch.x.begin, patch.x.size + width_.halo};
    const auto stage_plane = [&](int64_t z, int64_t y_phase, int64_t x_phase, float *plane) {
        const range_t y = height_.inside(y_phase, rows);
        const range_t x = width_.inside(x_phase, cols);
        if (z < 0 || z >= depth_.input || y.size == 0 || x.size == 0) return;
        const int64_t corner = patch.image * image_.batch_stride() + z * image_.plane_stride() +
                               height_.input_at(y_phase, y.begin) * image_.row_stride() +
                               width_.input_at(x_phase, x.begin) * image_.pixel_stride();
        plane += (y.begin - rows.begin) * pitch_ + x.begin - cols.begin;
        for (int64_t input = 0; input < inputs_; ++input) {
            const int64_t element = corner + (group * inputs_ + input) * channel_stride_;
            converter_.load({.data = frame.at(source_) + bytes_of(type_, element),
                             .row_stride = height_.window.stride * image_.row_stride(),
                             .col_stride = width_.window.stride * image_.pixel_stride(),
                             .floats = plane + input * planes_per_input() * plane_floats_,
                             .floats_stride = pitch_,
                             .rows = y.size,
                             .cols = x.size});
        }
    };
    float *plane = scratch;
    for (int64_t tap = 0; tap < depth_.kernel; ++tap)
        for (const int64_t y_phase : height_.phases)
            for (const int64_t x_phase : width_.phases)
                stage_plane(depth_.first_input(patch.z) + tap * depth_.dilation, y_phase, x_phase,
                            std::exchange(plane, plane + plane_floats_));
    return {.source = scratch,
            .offsets = offsets_,
            .positions = (patch.y.size - 1) * pitch_ + patch.x.size};
}

void plane_walk_t::finish(const row_program_t &program, const frame_t &frame, std::byte *scratch,
                          const patch_t &patch, int64_t channel, float *results) const {
    const int64_t plane =
        (patch.image * groups_ * group_outputs_ + channel) * depth_.output + patch.z;
    const range_t rows = {plane * height_.window.output + patch.y.begin, patch.y.size};
    program.run(frame, scratch, rows, patch.x, std::array{tile_t{results, pitch_}});
}

} // namespace graft
