#include "kernels/convolution/winograd_kernel.hpp"

#include <numeric>

namespace graft {
namespace {

constexpr int64_t strip_rows = 6;
/// With few channels, the transformed tiles of a task are kept within this much of L2.
constexpr int64_t cached_floats = 64 * 1024;

window_t tiled(window_t window, int64_t tile) {
    for (window_axis_t &axis : std::span(window.axes).last(2)) {
        axis.output = ceil_div(axis.output, tile);
        axis.kernel = tile + 2;
        axis.stride = tile;
    }
    return window;
}

/// On one core. A tile of zero stands for direct convolution.
double cycles_of(const convolution_t &problem, int64_t tile, bool is_cached) {
    // Cycles for a multiply-add, to bring in a weight, to pack one, and to transform a value.
    constexpr double multiply = 1.0 / 14, fetch = 0.8, pack = 1.0, transform = 0.7;
    const filter_t &filter = problem.filter;
    const auto points = static_cast<double>(tile == 0 ? filter.taps() : (tile + 2) * (tile + 2));
    const auto rows =
        static_cast<double>(problem.source.dim(0) *
                            (tile == 0 ? problem.window : tiled(problem.window, tile)).pixels());
    const double weights = points * static_cast<double>(filter.inputs() * filter.outputs());
    // Fetching hides behind multiplying, but not wholly.
    const double products =
        weights * (std::max(rows * multiply, fetch) + fetch / 4 + (is_cached ? 0 : pack));
    const double values =
        points * rows *
        static_cast<double>(round_up(filter.inputs(), 16) + round_up(filter.outputs(), 16));
    return tile == 0 ? products : products + values * transform;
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
    will_cache_filters(context);

    image_ = image_t::like(problem_.source);
    tiles_ = tiled(problem_.window, tile_);
    table_ = window_table_t(tiles_, filter.inputs(), false);
    transforms_ = simd::winograd_for(tile_);
    tile_count_ = problem_.source.dim(0) * tiles_.pixels();

    // Each block of tiles reads all the weights, and each block of columns transforms its tiles
    // anew. So the tiles are shared out while there are enough, and the columns after that.
    const int workers = workers_for(cycles_of(problem_, tile_, true), context.threads);
    const int64_t points = tiles_.taps(), panel = panel_cols();
    const int64_t in_l2 = cached_floats / (points * (filter.inputs() + filter.outputs()));
    const bool are_few = tile_count_ < 3 * strip_rows * workers && in_l2 < 2 * strip_rows;
    const int64_t best =
        in_l2 >= 2 * strip_rows ? std::min(in_l2, 16 * strip_rows) : 6 * strip_rows;
    const int64_t blocks = round_up(ceil_div(tile_count_, best), are_few ? 1 : workers);
    task_tiles_ = ceil_div(tile_count_, blocks);
    const int64_t tile_tasks = ceil_div(tile_count_, task_tiles_);
    task_cols_ = round_up(
        ceil_div(filter.outputs(),
                 tile_tasks < 4 * workers ? workers / std::gcd<int64_t>(tile_tasks, workers) : 1),
        panel);
    col_tasks_ = ceil_div(filter.outputs(), task_cols_);
    split_ = {workers, tile_tasks * col_tasks_};
    gemm_ = gemm_t::blocked({dnnl_f32, filter.inputs(), task_cols_}, 768, 64);

    // A transform walks all points side by side, which must not fall into the same cache sets.
    const auto staggered = [](int64_t floats) { return round_up(floats, 32) + 16; };
    input_stride_ = round_up(filter.inputs(), panel);
    input_point_ = staggered(task_tiles_ * input_stride_);
    product_point_ = staggered(task_tiles_ * task_cols_);
    table_scratch_ = reserve_scratch(table_.scratch_bytes(task_tiles_), workers);
    inputs_ = reserve_scratch(bytes_of(dnnl_f32, points * input_point_), workers);
    products_ = reserve_scratch(bytes_of(dnnl_f32, points * product_point_), workers);
    return nullptr;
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
    auto *const inputs = inputs_.of<float>(frame, worker), *const products =
                                                               products_.of<float>(frame, worker);
    const int64_t depth = problem_.filter.inputs(), points = tiles_.taps();

    const simd::gathered_t pixels =
        table_.fill(image_.at(frame.at(problem_.source)), tiles, table_scratch_.of(frame, worker));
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
