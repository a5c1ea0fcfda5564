#include "kernels/convolution/narrow_kernel.hpp"

namespace graft {

refusal_t narrow_convolution_kernel_t::compile_impl(const context_t &context) {
    finishing_ = narrow_finishing_of(context, problem_.followed_sums());
    if (finishing_)
        will_finish(*finishing_);
    else if (const refusal_t refusal = will_run_epilogue(context, problem_, epilogue_))
        return refusal;
    will_convolve(problem_);

    plan_gemm(context.machine);
    problem_.filter.folds_factors = false;
    add_filter(context, problem_.filter, filter_packer_t::layout_t::panels, gemm_.dot());
    tiling_ = tiling_t(work(), context.machine);
    const int workers = will_run(name(), tiling_.loop()).workers;
    will_cache_filters(workers);

    int64_t most_rows = tiling_.tile_rows();
    if (padded_) {
        padded_->plan(most_rows);
        most_rows = padded_->most_rows();
        window_scratch_ = reserve_private(padded_->scratch_bytes(), workers);
    } else if (!pixel_rows_) {
        window_scratch_ = reserve_private(table_.scratch_bytes(most_rows), workers);
    }
    gemm_scratch_ = reserve_private(gemm_.scratch_bytes(most_rows), workers);
    factors_ = reserve_private(bytes_of(dnnl_f32, 2 * tiling_.tile_stride()), workers);
    if (!finishing_) {
        tile_ = reserve_private(bytes_of(dnnl_f32, tiling_.tile_floats()), workers);
        epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
    }
    return nullptr;
}

void narrow_convolution_kernel_t::plan_gemm(const machine_t &machine) {
    const filter_t &filter = problem_.filter;
    const tensor_t &source = problem_.source;
    depth_ = filter.taps() * filter.inputs();
    cols_ = filter.outputs() / filter.groups;
    image_ = image_t::like(source);
    if (problem_.window.is_pointwise())
        pixel_rows_ = source.reshaped({problem_.pixels(), source.dim(-1)});
    const simd::dot_t &dot = choose_dot(operands_);
    const bool has_zero_points = filter.quantization && filter.quantization->zero_points;
    // Only staging a band of rows gives the sums of those.
    if (!pixel_rows_ && !gemm_t::needs_row_sums(dot, filter.weights.type, has_zero_points))
        padded_ =
            padded_image_t::of(problem_.window, source.dim(0), filter.inputs(), source.type, dot);
    const bool gathers = !pixel_rows_ && !padded_;
    if (gathers)
        table_ = window_table_t::for_filter(problem_.window, filter.inputs(), image_.pixel_stride(),
                                            source.type);

    // A is staged anew for each block of columns, so those are as wide as leaves B in L2, and the
    // sums of a strip in L1.
    const int64_t block_bytes = bytes_of(dnnl_f32, machine.l2_block_floats()) * 3 / 4;
    const int64_t fitting_cols = block_bytes / bytes_of(dot.weights, depth_) / usual_nc * usual_nc;
    const int64_t nc =
        dot.is_matrix_unit() ? matrix_unit_nc : std::clamp(fitting_cols, usual_nc, 4 * usual_nc);
    gemm_ = gemm_t::blocked({.route = gemm_route_t::packed,
                             .b = {.type = filter.weights.type, .depth = depth_, .cols = cols_},
                             .operands = operands_,
                             .has_zero_points = has_zero_points,
                             .gathers = gathers,
                             .finishes = true,
                             .has_steps = padded_.has_value()},
                            nc, machine);
}

product_work_t narrow_convolution_kernel_t::work() const {
    const auto cycles_to_fetch = [](data_type_t type) {
        return static_cast<double>(bytes_of(type, 1)) * cycles_per_byte;
    };
    return {.batches = problem_.filter.groups,
            .rows = problem_.pixels(),
            .cols = cols_,
            .depth = depth_,
            .best_cols = gemm_.block_cols(),
            .row_unit = gemm_.dot().row_unit(),
            .cycles_per_term = cycles_per_multiply_add / gemm_.dot().rate,
            .cycles_per_weight = cycles_to_fetch(gemm_.dot().weights),
            .cycles_per_source = cycles_to_fetch(problem_.source.type),
            .cycles_per_result = finishing_t::cycles_per_result + epilogue_.cycles_per_element()};
}

inplace_pairs_t narrow_convolution_kernel_t::prepare_inplace_pairs_impl() const {
    return unshared(finishing_ ? finishing_->inplace_pairs() : epilogue_.inplace_pairs());
}

void narrow_convolution_kernel_t::execute_impl(const call_t &call) const {
    prepare_filters(call, fetch_packed(call));
    call.parallel_for(tiling_.loop().split, [this](const frame_t &frame, int64_t task, int worker) {
        run_task(frame, task, worker);
    });
}

/// All that takes the sums of these channels to the numbers that they stand for.
simd::narrow_finish_t narrow_convolution_kernel_t::load_factors(const frame_t &frame,
                                                                range_t channels,
                                                                int worker) const {
    const filter_t &filter = problem_.filter;
    simd::narrow_finish_t finish{.bias = bias(frame) + channels.begin,
                                 .source = problem_.source_scale(frame)};
    if (!filter.quantization && !filter.norm) return finish;

    auto *factors = factors_.in<float>(frame.scratch, worker);
    float *zero_points = factors + tiling_.tile_stride();
    std::fill_n(factors, 2 * tiling_.tile_stride(), 0.0F);
    filter.load_factors(frame, channels, zero_points, factors);
    finish.scales = factors;
    finish.zero_points = zero_points;
    return finish;
}

void narrow_convolution_kernel_t::run_task(const frame_t &frame, int64_t task, int worker) const {
    const auto [group, pixels, cols] = tiling_.tile(task);
    const range_t channels = {group * cols_ + cols.begin, cols.size};
    simd::narrow_finish_t finish = load_factors(frame, channels, worker);
    const tile_t tile = {finishing_ ? nullptr : tile_.in<float>(frame.scratch, worker),
                         tiling_.tile_stride()};
    if (finishing_)
        finishing_->describe(frame, pixels.begin, channels.begin, finish);
    else
        finish.out = {.data = reinterpret_cast<std::byte *>(tile.data),
                      .stride = bytes_of(dnnl_f32, tile.stride)};

    const data_type_t type = problem_.source.type;
    const std::byte *source =
        frame.at(problem_.source) + bytes_of(type, group * problem_.filter.inputs());
    image_t image = image_.at(source);
    image.codes = finish.source;
    source_rows_t a;
    int64_t rows = pixels.size;
    simd::gathered_t windows{};
    if (pixel_rows_) {
        a.stride = bytes_of(type, pixel_rows_->stride(0));
        a.data = source + pixels.begin * a.stride;
    } else if (padded_) {
        const padded_image_t::staged_t staged =
            padded_->stage(image, pixels, window_scratch_.in(frame.scratch, worker));
        a = staged.a;
        rows = staged.rows;
        finish.row_map = staged.row_map;
    } else {
        windows = table_.fill(image, pixels, window_scratch_.in(frame.scratch, worker));
        a.windows = &windows;
    }

    // Each group's columns are padded to whole panels.
    const auto weights_at = [&](int64_t col) {
        return reinterpret_cast<const std::byte *>(weights(frame)) +
               gemm_.offset(0, group * round_up(cols_, panel_cols()) + col);
    };
    gemm_.multiply({.a = a,
                    .b = weights_at(cols.begin),
                    .rows = rows,
                    .cols = cols.size,
                    .depth = depth_,
                    .next_b = cols.end() < cols_ ? weights_at(cols.end()) : nullptr,
                    .finish = &finish},
                   gemm_scratch_.in(frame.scratch, worker));
    if (!finishing_)
        epilogue_.run(frame, epilogue_scratch_.in(frame.scratch, worker), pixels, channels,
                      {&tile, 1});
}

} // namespace graft
