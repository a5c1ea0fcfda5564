#include "kernels/convolution/direct_kernel.hpp"

namespace graft {

refusal_t direct_kernel_t::compile_impl(const context_t &context) {
    finishing_ = finishing_of(context, problem_);
    if (finishing_) {
        will_finish(*finishing_);
    } else {
        const dims_t &dims = context.tensors[problem_.sum].dims;
        program_builder_t builder;
        if (const refusal_t refusal =
                add_epilogue(context, problem_, builder, builder.tile(0, dims)))
            return refusal;
        if (const refusal_t refusal = builder.build(epilogue_, dims, problem_.order))
            return refusal;
        will_access(epilogue_.reads(), epilogue_.writes());
    }
    will_read(problem_.source);
    add_filter(context, problem_.filter, filter_packer_t::layout_t::panels);
    will_cache_filters(context);

    image_ = image_t::like(problem_.source);
    convolver_ = convolver_t(problem_.window, problem_.filter, image_.strides.back());
    const double cycles =
        convolver_.cycles_per_pixel() +
        epilogue_.cycles_per_element() * static_cast<double>(problem_.filter.outputs());
    // Bringing in the weights takes as long as four pixels do.
    const int workers =
        workers_for(cycles * static_cast<double>(problem_.pixels() + 4), context.threads);
    tiling_ = tiling_t(convolver_.groups(), problem_.pixels(), convolver_.cols(),
                       convolver_.block_cols(), workers);
    will_split(tiling_.split());
    scratch_ = reserve_scratch(convolver_.scratch_bytes(tiling_.task_rows()), workers);
    if (!finishing_) {
        tile_ = reserve_scratch(bytes_of(dnnl_f32, tiling_.tile_floats()), workers);
        epilogue_scratch_ = reserve_scratch(epilogue_.scratch_bytes(), workers);
    }
    return nullptr;
}

inplace_pairs_t direct_kernel_t::prepare_inplace_pairs_impl() const {
    return finishing_ ? pairs_of(*finishing_) : unshared(epilogue_.inplace_pairs());
}

void direct_kernel_t::execute_impl(const call_t &call) const {
    prepare_filters(call, fetch_packed(call));
    call.parallel_for(split(), [this](const frame_t &frame, int64_t task, int worker) {
        run_task(frame, task, worker);
    });
}

void direct_kernel_t::run_task(const frame_t &frame, int64_t task, int worker) const {
    const auto [group, pixels, cols] = tiling_.task(task);
    GRAFT_ASSERT(pixels.size <= tiling_.task_rows());
    const range_t channels = {group * convolver_.cols() + cols.begin, cols.size};
    const tile_t tile = {finishing_ ? nullptr : tile_.of<float>(frame, worker),
                         tiling_.tile_stride()};
    const simd::finish_t finish =
        finishing_ ? finishing_->in(frame, bias(frame)).from(pixels.begin, channels.begin)
                   : simd::finish_t{bias(frame) + channels.begin, tile.data, tile.stride};
    convolver_.run(image_.at(frame.at(problem_.source)), group, pixels, cols, weights(frame),
                   finish, scratch_.of(frame, worker));
    if (!finishing_)
        epilogue_.run(frame, epilogue_scratch_.of(frame, worker), pixels, channels, {&tile, 1});
}

} // namespace graft
