#include "kernels/convolution/direct_kernel.hpp"

namespace graft {

refusal_t direct_kernel_t::compile_impl(const context_t &context) {
    finishing_ = narrow_finishing_of(context, problem_.followed_sums());
    if (finishing_)
        will_finish(*finishing_);
    else if (const refusal_t refusal = will_run_epilogue(context, problem_, epilogue_))
        return refusal;
    will_convolve(problem_);

    image_ = image_t::like(problem_.source);
    convolver_ = convolver_t(problem_.window, problem_.filter, image_.pixel_stride(),
                             context.machine, problem_.source.type);
    add_filter(context, problem_.filter, filter_packer_t::direct_layout(problem_.filter));

    product_work_t work = convolver_.work_for(problem_.pixels());
    work.cycles_per_result += epilogue_.cycles_per_element();
    tiling_ = tiling_t(work, context.machine);
    const int workers = will_run(name(), tiling_.loop()).workers;
    will_cache_filters(workers);

    convolver_scratch_ = reserve_private(convolver_.scratch_bytes(tiling_.tile_rows()), workers);
    if (!finishes_in_registers()) {
        tile_ = reserve_private(bytes_of(dnnl_f32, tiling_.tile_floats()), workers);
        epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
    }
    return nullptr;
}

inplace_pairs_t direct_kernel_t::prepare_inplace_pairs_impl() const {
    return unshared(finishing_ ? finishing_->inplace_pairs() : epilogue_.inplace_pairs());
}

void direct_kernel_t::execute_impl(const call_t &call) const {
    prepare_filters(call, fetch_packed(call));
    call.parallel_for(tiling_.loop().split, [this](const frame_t &frame, int64_t task, int worker) {
        run_task(frame, task, worker);
    });
}

void direct_kernel_t::run_task(const frame_t &frame, int64_t task, int worker) const {
    const auto [group, pixels, cols] = tiling_.tile(task);
    GRAFT_ASSERT(pixels.size <= tiling_.tile_rows());
    const range_t channels = {group * convolver_.cols() + cols.begin, cols.size};

    image_t source = image_.at(frame.at(problem_.source));
    source.codes = problem_.source_scale(frame);
    std::byte *scratch = convolver_scratch_.in(frame.scratch, worker);
    if (finishes_in_registers()) {
        const simd::finish_t finish = finishing_->in(frame, 0, 0, bias(frame));
        return convolver_.run(source, group, pixels, cols, weights(frame),
                              finish.from(pixels.begin, channels.begin), scratch);
    }

    const tile_t tile = {tile_.in<float>(frame.scratch, worker), tiling_.tile_stride()};
    convolver_.run(
        source, group, pixels, cols, weights(frame),
        {.bias = bias(frame) + channels.begin, .out = tile.data, .out_stride = tile.stride},
        scratch);
    if (!finishing_)
        return epilogue_.run(frame, epilogue_scratch_.in(frame.scratch, worker), pixels, channels,
                             {&tile, 1});
    simd::narrow_finish_t finish;
    finishing_->describe(frame, pixels.begin, channels.begin, finish);
    finisher_(
        {.data = tile.data, .stride = tile.stride, .rows = pixels.size, .cols = channels.size},
        finish);
}

} // namespace graft
