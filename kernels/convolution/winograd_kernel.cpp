#include "kernels/convolution/winograd_kernel.hpp"

#include <cmath>

namespace graft {
namespace {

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
    // For a multiply-add, to bring in a weight, and to transform a value.
    constexpr double multiply = 1.0 / 14, fetch = 0.8, transform = 0.7;
    const int64_t values = transforms ? rows * (round_up(inputs, 16) + round_up(outputs, 16)) : 0;
    // Fetching hides behind multiplying, but not wholly.
    const double per_weight = std::max(static_cast<double>(rows) * multiply, fetch) + fetch / 4;
    return static_cast<double>(inputs * outputs) * per_weight +
           static_cast<double>(values) * transform;
}

/// A tile of zero stands for direct convolution. Packing a weight takes about a cycle.
double cycles_of(const convolution_t &problem, int64_t tile, bool is_cached) {
    const window_t window = tile == 0 ? problem.window : tiled(problem.window, tile);
    const int64_t inputs = problem.filter.inputs(), outputs = problem.filter.outputs();
    return static_cast<double>(window.taps()) *
           (cycles_per_point(problem.source.dim(0) * window.pixels(), inputs, outputs, tile > 0) +
            static_cast<double>(is_cached ? 0 : inputs * outputs));
}

} // namespace

int64_t winograd_kernel_t::best_tile(const context_t &context, const convolution_t &problem) {
    const auto suits = [](const window_axis_t &axis) {
        return axis.kernel == 3 && axis.stride == 1 && axis.dilation == 1;
    };
    if (context.graph.settings.fpmath == dnnl_fpmath_mode_strict || problem.window.rank != 2 ||
        problem.filter.groups != 1 || problem.filter.quantization ||
        !suits(problem.window.axes[1]) || !suits(problem.window.axes[2]))
        return 0;
    const bool is_cached = context.caches_constants && problem.filter.is_constant();
    return std::ranges::min({0, 2, 4}, {},
                            [&](int tile) { return cycles_of(problem, tile, is_cached); });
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
    gemm_ = gemm_t::blocked({dnnl_f32, filter.inputs(), task_cols_}, usual_nc, context.machine);

    // A transform walks all points side by side, which must not fall into the same cache sets.
    const auto staggered = [](int64_t floats) { return round_up(floats, 32) + 16; };
    input_stride_ = round_up(filter.inputs(), panel_cols());
    input_point_ = staggered(task_tiles_ * input_stride_);
    product_point_ = staggered(task_tiles_ * task_cols_);
    table_scratch_ = reserve_private(table_.scratch_bytes(task_tiles_), workers);
    inputs_ = reserve_private(bytes_of(dnnl_f32, points * input_point_), workers);
    products_ = reserve_private(bytes_of(dnnl_f32, points * product_point_), workers);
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
    const int64_t max_tiles = tiles_in_l2 >= 2 * mr ? std::min(tiles_in_l2, 16 * mr) : 6 * mr;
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
    const int64_t depth = problem_.filter.inputs(), points = tiles_.taps();

    const simd::gathered_t pixels = table_.fill(image_.at(frame.at(problem_.source)), tiles,
                                                table_scratch_.in(frame.scratch, worker));
    for (int64_t i = 0; i < tiles.size; ++i)
        transforms_.input(pixels.runs + i, pixels.stride, depth, inputs + i * input_stride_,
                          input_point_);

    const auto weights_at = [&](int64_t point) {
        return reinterpret_cast<const std::byte *>(weights(frame) +
                                                   point * packer().matrix_floats()) +
               gemm_.offset(0, cols.begin);
    };
    for (int64_t point = 0; point < points; ++point)
        gemm_.multiply({.a = inputs + point * input_point_,
                        .a_stride = input_stride_,
                        .b = weights_at(point),
                        .c = products + point * product_point_,
                        .c_stride = task_cols_,
                        .rows = tiles.size,
                        .cols = cols.size,
                        .depth = depth,
                        .next_b = weights_at((point + 1) % points)},
                       nullptr);

    const int64_t height = problem_.window.axes[1].output, width = problem_.window.axes[2].output;
    const int64_t across = tiles_.axes[2].output, down = tiles_.axes[1].output;
    const simd::finish_t finish = finishing_.in(frame, bias(frame));
    for (int64_t i = 0; i < tiles.size; ++i) {
        const int64_t line = (tiles.begin + i) / across, x = (tiles.begin + i) % across * tile_,
                      y = line % down * tile_;
        transforms_.output(products + i * task_cols_, product_point_, cols.size,
                           finish.from((line / down * height + y) * width + x, cols.begin), width,
                           height - y, width - x);
    }
}

} // namespace graft
