#include "kernels/convolution/winograd_kernel.hpp"

#include <cmath>

namespace graft {
namespace {

/// In place of the side of a tile, this stands for direct convolution.
constexpr int64_t no_tile = 0;

/// The window whose outputs are whole tiles, and whose taps are the inputs of one.
window_t tiled(window_t window, int64_t tile) {
    for (window_axis_t &axis : std::span(window.axes).last(2)) {
        axis.output = ceil_div(axis.output, tile);
        axis.kernel = tile + 2;
        axis.stride = tile;
    }
    return window;
}

/// On one core, for one tap or one point of the transform.
double cycles_per_point(int64_t rows, int64_t inputs, int64_t outputs, bool transforms) {
    constexpr double cycles_to_multiply = 1.0 / 14;
    constexpr double cycles_to_fetch_weight = 0.8;
    constexpr double cycles_to_transform = 0.7;
    // The transforms work on whole vectors, which the model takes to be the widest.
    constexpr int64_t widest_vector = 16;

    const int64_t values_per_row =
        round_up(inputs, widest_vector) + round_up(outputs, widest_vector);
    const int64_t values = transforms ? rows * values_per_row : 0;
    // Fetching hides behind multiplying, but not wholly.
    constexpr double unhidden_fetch = cycles_to_fetch_weight / 4;
    const double per_weight =
        std::max(static_cast<double>(rows) * cycles_to_multiply, cycles_to_fetch_weight) +
        unhidden_fetch;
    return static_cast<double>(inputs * outputs) * per_weight +
           static_cast<double>(values) * cycles_to_transform;
}

/// The whole convolution on one core, with the packing of weights that are not cached.
double cycles_of(const convolution_t &problem, int64_t tile, bool is_cached) {
    const bool transforms = tile != no_tile;
    const window_t window = transforms ? tiled(problem.window, tile) : problem.window;
    const int64_t rows = problem.source.dim(0) * window.pixels();
    const int64_t inputs = problem.filter.inputs();
    const int64_t outputs = problem.filter.outputs();
    // Packing a weight takes about a cycle.
    const auto packing = static_cast<double>(is_cached ? 0 : inputs * outputs);
    return static_cast<double>(window.taps()) *
           (cycles_per_point(rows, inputs, outputs, transforms) + packing);
}

/// A transform walks all points side by side, which must not fall into the same cache sets. So the
/// points lie an odd number of 64-byte lines apart.
int64_t staggered(int64_t floats) {
    constexpr int64_t line_floats = 16;
    return round_up(floats, 2 * line_floats) + line_floats;
}

} // namespace

int64_t winograd_kernel_t::best_tile(const context_t &context, const convolution_t &problem) {
    const auto suits = [](const window_axis_t &axis) {
        return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    // The transforms round more than the plain sum does, which the strict mode forbids.
    if (context.graph.settings.fpmath == dnnl_fpmath_mode_strict) return no_tile;
    if (problem.filter.groups != 1 || problem.filter.quantization) return no_tile;
    const window_t &window = problem.window;
    if (window.rank != 2 || !suits(window.axes[1]) || !suits(window.axes[2])) return no_tile;

    const bool is_cached = context.caches_constants && problem.filter.is_constant();
    const auto cycles = [&](int64_t tile) { return cycles_of(problem, tile, is_cached); };
    return std::ranges::min({no_tile, int64_t{2}, int64_t{4}}, {}, cycles);
}

refusal_t winograd_kernel_t::compile_impl(const context_t &context) {
    const filter_t &filter = problem_.filter;
    will_read(problem_.source);
    will_finish(finishing_);
    add_filter(context, filter,
               tile_ == 2 ? filter_packer_t::layout_t::winograd2
                          : filter_packer_t::layout_t::winograd4);

    image_ = image_t::like(problem_.source);
    tiles_ = tiled(problem_.window, tile_);
    table_ = window_table_t(tiles_, filter.inputs(), false);
    transforms_ = simd::winograd_for(tile_);
    tile_count_ = problem_.source.dim(0) * tiles_.pixels();

    split_ = will_run(name(), split_work(context.machine));
    const int workers = split_.workers;
    const int64_t points = tiles_.taps();
    will_cache_filters(workers);
    gemm_ = gemm_t::blocked(
        {.route = gemm_route_t::packed, .b = {.depth = filter.inputs(), .cols = task_cols_}},
        usual_nc, context.machine);

    input_stride_ = round_up(filter.inputs(), panel_cols());
    input_point_stride_ = staggered(task_tiles_ * input_stride_);
    product_point_stride_ = staggered(task_tiles_ * task_cols_);
    table_scratch_ = reserve_private(table_.scratch_bytes(task_tiles_), workers);
    inputs_ = reserve_private(bytes_of(dnnl_f32, points * input_point_stride_), workers);
    products_ = reserve_private(bytes_of(dnnl_f32, points * product_point_stride_), workers);
    return nullptr;
}

/// Each block of tiles reads all the weights, and each block of columns transforms its tiles anew.
/// Of the ways to cut both, this takes the one in which the busiest worker ends first.
loop_t winograd_kernel_t::split_work(const machine_t &machine) {
    const int64_t inputs = problem_.filter.inputs();
    const int64_t outputs = problem_.filter.outputs();
    const int64_t nr = panel_cols();
    const auto points = static_cast<double>(tiles_.taps());
    loop_t best{.cycles = cycles_of(problem_, tile_, true), .task_cycles = HUGE_VAL};
    const int workers = workers_for(best.cycles, machine.cores);

    // With few channels, the transformed tiles of a task stay in L2. With many they cannot, and a
    // task has just enough of them to hide the fetching of the weights.
    const int64_t tiles_in_l2 = machine.l2_block_floats() / (tiles_.taps() * (inputs + outputs));
    constexpr int64_t least_tiles_in_l2 = 2 * mr;
    constexpr int64_t most_tiles_in_l2 = 16 * mr;
    constexpr int64_t tiles_to_hide_fetching = 6 * mr;
    const bool stays_in_l2 = tiles_in_l2 >= least_tiles_in_l2;
    const int64_t max_tiles =
        stays_in_l2 ? std::min(tiles_in_l2, most_tiles_in_l2) : tiles_to_hide_fetching;
    const int64_t least_blocks = ceil_div(tile_count_, max_tiles);

    const int64_t max_col_parts = std::min<int64_t>(workers, ceil_div(outputs, nr));
    for (int64_t col_parts = 1; col_parts <= max_col_parts; ++col_parts) {
        const int64_t cols = round_up(ceil_div(outputs, col_parts), nr);
        const int64_t max_blocks = std::min(least_blocks + workers / col_parts, tile_count_);
        for (int64_t blocks = least_blocks; blocks <= max_blocks; ++blocks) {
            const int64_t tiles = ceil_div(tile_count_, blocks);
            const int64_t tasks = ceil_div(tile_count_, tiles) * ceil_div(outputs, cols);
            const loop_t loop{.split = {workers, tasks},
                              .cycles = best.cycles,
                              .task_cycles = points * cycles_per_point(tiles, inputs, cols, true)};
            if (loop.predicted_cycles() >= best.predicted_cycles()) continue;
            best = loop;
            task_tiles_ = tiles;
            task_cols_ = cols;
        }
    }
    col_tasks_ = ceil_div(outputs, task_cols_);
    return best;
}

void winograd_kernel_t::execute_impl(const call_t &call) const {
    prepare_filters(call, fetch_packed(call));
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
        run_task(frame, task, worker);
    });
}

void winograd_kernel_t::run_task(const frame_t &frame, int64_t task, int worker) const {
    const range_t tiles = range_t::block(task / col_tasks_, task_tiles_, tile_count_);
    const range_t cols = range_t::block(task % col_tasks_, task_cols_, problem_.filter.outputs());
    auto *const inputs = inputs_.in<float>(frame.scratch, worker);
    auto *const products = products_.in<float>(frame.scratch, worker);
    const int64_t depth = problem_.filter.inputs();
    const int64_t points = tiles_.taps();

    // Each tile of the source becomes one row of A at every point.
    const simd::gathered_t pixels = table_.fill(image_.at(frame.at(problem_.source)), tiles,
                                                table_scratch_.in(frame.scratch, worker));
    for (int64_t i = 0; i < tiles.size; ++i)
        transforms_.input(pixels.runs + i, pixels.stride, depth, inputs + i * input_stride_,
                          input_point_stride_);

    // One GEMM for each point sums over the input channels.
    const auto weights_at = [&](int64_t point) {
        return reinterpret_cast<const std::byte *>(weights(frame) +
                                                   point * packer().matrix_floats()) +
               gemm_.offset(0, cols.begin);
    };
    for (int64_t point = 0; point < points; ++point)
        gemm_.multiply({.a = {.data = inputs + point * input_point_stride_,
                              .stride = bytes_of(dnnl_f32, input_stride_)},
                        .b = weights_at(point),
                        .c = products + point * product_point_stride_,
                        .c_stride = task_cols_,
                        .rows = tiles.size,
                        .cols = cols.size,
                        .depth = depth,
                        .next_b = weights_at((point + 1) % points)},
                       nullptr);

    // The rows of C at all points become one tile of the result, cut short at the image's edges.
    const int64_t height = problem_.window.axes[1].output;
    const int64_t width = problem_.window.axes[2].output;
    const int64_t tiles_down = tiles_.axes[1].output;
    const int64_t tiles_across = tiles_.axes[2].output;
    const simd::finish_t finish = finishing_.in(frame, 0, 0, bias(frame));
    for (int64_t i = 0; i < tiles.size; ++i) {
        const int64_t index = tiles.begin + i;
        const int64_t tile_row = index / tiles_across;
        const int64_t image = tile_row / tiles_down;
        const int64_t y = tile_row % tiles_down * tile_;
        const int64_t x = index % tiles_across * tile_;
        const int64_t first_pixel = (image * height + y) * width + x;
        transforms_.output(products + i * task_cols_, product_point_stride_, cols.size,
                           finish.from(first_pixel, cols.begin), width, height - y, width - x);
    }
}

} // namespace graft
