#include "kernels/convolution/convolver.hpp"

namespace graft {
namespace {

/// Narrow groups read their indirection buffer so fast that it has to stay in L1. It is therefore
/// filled for only so many pixels at a time.
constexpr int64_t table_pixels = 64;
/// A run of 4 KiB along a row of the result is as long as it needs to be.
constexpr int64_t widest_block = 1024;

} // namespace

convolver_t::convolver_t(const window_t &window, const filter_t &filter, int64_t pixel_stride,
                         const machine_t &machine, data_type_t source, int64_t first_tap)
    : source_type_(source), group_inputs_(filter.inputs()),
      group_outputs_(filter.outputs() / filter.groups), first_k_(first_tap * group_inputs_),
      depth_(window.taps() * group_inputs_), window_(window),
      depthwise_(simd::depthwise_microkernel(source)) {
    if (filter.is_depthwise()) form_ = form_t::depthwise;
    if (filter.has_narrow_groups()) form_ = form_t::narrow_groups;

    if (form_ == form_t::dense) {
        groups_ = filter.groups;
        table_ = window_table_t::for_filter(window, group_inputs_, pixel_stride, dnnl_f32);
        // Dot products end each run in a partial vector, unless the inputs are whole ones.
        const bool may_join = window_table_t::can_join_taps(window, group_inputs_, pixel_stride) &&
                              group_inputs_ % (panel_cols() / 2) != 0 &&
                              group_inputs_ < 2 * panel_cols();
        const window_table_t for_dots =
            may_join ? window_table_t(window, group_inputs_, true) : table_;
        if (share_as_dot_products(window, filter, for_dots.run_depth()) < 1) {
            dot_products_ = simd::window_dots();
            table_ = for_dots;
        }
    } else if (form_ == form_t::narrow_groups) {
        table_ = window_table_t(window, filter.groups * group_inputs_, false);
    }
    cols_ = filter.outputs() / groups_;

    // Shallow filters take wide blocks, so that the result is written in long runs. Such a block
    // and the next one share L2 with the source.
    const int64_t wide_block_floats = machine.l2_block_floats() * 3 / 8;
    const int64_t nc = std::clamp(wide_block_floats / depth_, usual_nc, widest_block);
    const matrix_t weights{.depth = filter.taps() * group_inputs_, .cols = cols_};
    gemm_ = gemm_t::blocked({.route = gemm_route_t::packed, .b = weights}, nc, machine);
}

double convolver_t::share_as_dot_products(const window_t &window, const filter_t &filter,
                                          int64_t run_depth) {
    // Each task turns the weights, which takes as long as a dozen pixels do.
    constexpr int64_t least_pixels = 48;
    const int64_t lanes = panel_cols() / 2;
    const int64_t outputs = filter.outputs() / filter.groups;
    if (outputs > panel_cols() || window.pixels() < least_pixels) return 1;

    // For one pixel, in the time of a vector's multiply-add. A tile of one vector waits for its
    // loads.
    const int64_t depth = window.taps() * filter.inputs();
    const double outer_products = static_cast<double>(depth) * (outputs <= lanes ? 1.2 : 2);
    const double per_vector = static_cast<double>(outputs + 1) * (run_depth % lanes == 0 ? 1 : 1.3);
    const double per_run = 2 + static_cast<double>(ceil_div(run_depth, lanes)) * per_vector;
    constexpr int64_t to_add_up_four = 16;
    const int64_t runs = depth / run_depth;
    const double dot_products = static_cast<double>(runs) * per_run +
                                static_cast<double>(ceil_div(outputs, 4) * to_add_up_four);
    return std::min(dot_products / outer_products, 1.0);
}

product_work_t convolver_t::work_for(int64_t pixels) const {
    const bool is_dense = form_ == form_t::dense;
    constexpr double cycles_per_float = sizeof(float) * cycles_per_byte;
    // Neighbouring windows overlap, so a pixel is brought in once for all its taps.
    const double new_share = static_cast<double>(group_inputs_) / static_cast<double>(depth_);
    return {.batches = groups_,
            .rows = pixels,
            .cols = cols_,
            .depth = depth_,
            .best_cols = gemm_.block_cols(),
            // Channel by channel, each multiply-add needs a load or a permute of its own.
            .cycles_per_term = (is_dense ? 1 : 2) * cycles_per_multiply_add,
            .cycles_per_weight = cycles_per_float,
            .cycles_per_source = is_dense ? new_share * cycles_per_float : 0,
            .cycles_per_result = (is_dense ? 1 : 2) * cycles_per_float};
}

int64_t convolver_t::scratch_bytes(int64_t pixels) const {
    if (form_ == form_t::depthwise) return window_.taps() * int64_t{sizeof(void *)};
    // The indirection buffer comes first, and then C, which carries sums between blocks of K.
    // The turned block is last.
    const int64_t turned_floats = dot_products_ == nullptr ? 0 : cols_ * column_stride();
    return table_.scratch_bytes(pixels) +
           bytes_of(dnnl_f32, pixels * gemm_.block_cols() + turned_floats);
}

/// An odd number of cache lines keeps the columns in different sets.
int64_t convolver_t::column_stride() const {
    constexpr int64_t line = cache_line / sizeof(float);
    return (ceil_div(gemm_.block_depth(), line) | 1) * line;
}

void convolver_t::turn_block(simd::product_t &block, float *columns) const {
    converter_.load({.data = const_cast<void *>(block.b),
                     .row_stride = 1,
                     .col_stride = block.b_stride,
                     .floats = columns,
                     .floats_stride = column_stride(),
                     .rows = block.cols,
                     .cols = block.depth});
    block.b = columns;
    block.b_stride = column_stride();
}

void convolver_t::run(const image_t &image, int64_t group, range_t pixels, range_t cols,
                      const float *weights, const simd::finish_t &finish,
                      std::byte *scratch) const {
    if (form_ == form_t::depthwise)
        return run_depthwise(image, pixels, cols, weights, finish, scratch);
    if (form_ == form_t::narrow_groups)
        return run_narrow_groups(image, pixels, cols, weights, finish, scratch);

    // Each group's columns are padded to whole panels.
    const int64_t group_first_col = group * round_up(cols_, panel_cols());
    const auto weights_at = [&](int64_t col) {
        return reinterpret_cast<const std::byte *>(weights) +
               gemm_.offset(first_k_, group_first_col + col);
    };
    const image_t group_image = image.at(image.data + bytes_of(dnnl_f32, group * group_inputs_));
    simd::gathered_t windows = table_.fill(group_image, pixels, scratch);
    auto *sums = reinterpret_cast<float *>(scratch + table_.scratch_bytes(pixels.size));
    const gemm_job_t job{.b = weights_at(cols.begin),
                         .c = sums,
                         .c_stride = gemm_.block_cols(),
                         .rows = pixels.size,
                         .cols = cols.size,
                         .depth = depth_,
                         .next_b = cols.end() < cols_ ? weights_at(cols.end()) : nullptr};
    gemm_.for_each_block(job, [&](simd::product_t block, int64_t k, int64_t col) {
        const bool is_last = k + block.depth == depth_;
        // A block of columns is finished before the next begins, so all use the same C.
        block.c = sums;
        windows.first_k = k;
        if (dot_products_ == nullptr)
            return microkernels_.gathered(block, windows, finish.from(0, col), is_last);
        turn_block(block, sums + pixels.size * gemm_.block_cols());
        dot_products_(block, windows, finish, is_last);
    });
}

void convolver_t::run_depthwise(const image_t &image, range_t pixels, range_t cols,
                                const float *weights, const simd::finish_t &finish,
                                std::byte *scratch) const {
    const window_axis_t &width = window_.axes[2];
    const std::span rows(reinterpret_cast<const std::byte **>(scratch), depth_ / width.kernel);
    const auto *panels =
        reinterpret_cast<const std::byte *>(weights) + gemm_.offset(first_k_, cols.begin);
    simd::depthwise_t job{.rows = rows,
                          .pixel_stride = image.pixel_stride(),
                          .width = width,
                          .codes = image.codes,
                          .weights = reinterpret_cast<const float *>(panels),
                          .panel_stride = gemm_.layout().panel_elements(),
                          .channels = cols.size};
    // Each column reads the input channel of the same number.
    const image_t own_channels = image.at(image.data + bytes_of(source_type_, cols.begin));
    for (int64_t done = 0; done < pixels.size; done += job.outputs.size) {
        const auto [line, first] = std::div(pixels.begin + done, width.output);
        job.outputs = {first, std::min(width.output - first, pixels.size - done)};
        auto next = rows.begin();
        for_each_window_row(window_, own_channels, bytes_of(source_type_, 1), line,
                            [&](const std::byte *row) { *next++ = row; });
        depthwise_(job, finish.from(done, 0));
    }
}

void convolver_t::run_narrow_groups(const image_t &image, range_t pixels, range_t cols,
                                    const float *weights, const simd::finish_t &finish,
                                    std::byte *scratch) const {
    for (int64_t done = 0; done < pixels.size; done += table_pixels) {
        const range_t part = {pixels.begin + done, std::min(table_pixels, pixels.size - done)};
        const simd::narrow_groups_t job{.weights = weights + first_k_ * cols_,
                                        .taps = depth_ / group_inputs_,
                                        .groups = cols_ / group_outputs_,
                                        .group_inputs = group_inputs_,
                                        .group_outputs = group_outputs_,
                                        .rows = part.size,
                                        .cols = cols};
        microkernels_.narrow_groups(job, table_.fill(image, part, scratch), finish.from(done, 0));
    }
}

} // namespace graft
