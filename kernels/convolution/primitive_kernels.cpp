#include "kernels/convolution/primitive_kernels.hpp"

namespace graft {
namespace {

using dnnl::memory;

memory::dims to_list(const dims_t &values) {
    return {values.begin(), values.end()};
}

/// [N, spatial axes..., C] as oneDNN orders it.
memory::desc data_of(const tensor_t &tensor) {
    dims_t order = identity_order(tensor.rank());
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
    return {to_list(permuted(tensor.dims, order)), memory::data_type::f32,
            to_list(permuted(tensor.strides, order))};
}

primitive_t convolution_of(const window_t &window, const tensor_t &source, const tensor_t &result) {
    primitive_t primitive{.algorithm = dnnl::algorithm::convolution_direct,
                          .source = data_of(source),
                          .result = data_of(result),

                          .strides = to_list(window.list(&window_axis_t::stride)),
                          .dilations = to_list(window.list(&window_axis_t::dilation)),
                          .pads_begin = to_list(window.list(&window_axis_t::pad_begin)),
                          .pads_end = to_list(window.list(&window_axis_t::pad_end))};
    // Primitives count the gaps between taps.
    for (int64_t &dilation : primitive.dilations)
        --dilation;
    return primitive;
}

/// A step that submits the primitive to the stream of the call.
void run(const call_t &call, const primitive_t &primitive, const worker_scratch_t &scratch,
         primitive_call_t arguments) {
    arguments.scratch = {scratch.of(call.frame(), 0), static_cast<size_t>(scratch.stride)};
    arguments.allocator = call.frame().engine;
    auto held =
        std::make_shared<std::shared_ptr<const void>>(submit(primitive, call.stream(), arguments));
    call.once([held](frame_t &, const threads_t &) { held->reset(); });
}

/// Folds the filter as Graft's own packer does, then has oneDNN reorder it.
class reordering_packer_t final : public packer_t {
public:
    reordering_packer_t(filter_packer_t plain, primitive_t reorder)
        : plain_(std::move(plain)), reorder_(std::move(reorder)) {}

    small_vector_t<tensor_t, 1> sources() const override { return plain_.sources(); }
    void describe(signature_t &signature) const override {
        plain_.describe(signature);
        const memory::desc &layout = reorder_.result;
        for (const memory::dims &list : {layout.get_padded_dims(), layout.get_strides(),
                                         layout.get_inner_blks(), layout.get_inner_idxs()})
            signature.insert(signature.end(), list.begin(), list.end());
    }
    int64_t packed_bytes() const override {
        return static_cast<int64_t>(reorder_.result.get_size());
    }
    /// A single task runs on the calling thread, where it may throw and use oneDNN's threads.
    int64_t tasks() const override { return 1; }

    void pack(const frame_t &frame, std::byte *packed, int64_t /*task*/) const override {
        const buffer_t folded(*frame.engine, plain_.packed_bytes());
        for (int64_t task = 0; task < plain_.tasks(); ++task)
            plain_.pack(frame, folded.data(), task);
        dnnl::stream &stream = stream_of_this_thread();
        const auto held =
            submit(reorder_, stream.get(),
                   {.source = folded.data(), .result = packed, .allocator = frame.engine});
        stream.wait();
    }

private:
    filter_packer_t plain_;
    primitive_t reorder_;
};

} // namespace

refusal_t primitive_convolution_kernel_t::compile_impl(const context_t &context) {
    const filter_t &filter = problem_.filter;
    const int64_t outputs = filter.outputs(), inputs = filter.inputs();
    dims_t shape = problem_.window.list(&window_axis_t::output);
    shape.insert(shape.begin(), problem_.source.dim(0));
    shape.push_back(outputs);
    convolution_ =
        convolution_of(problem_.window, problem_.source, {dnnl_f32, shape, dense_strides(shape)});

    // [groups, outputs of a group, inputs, taps...] in the packer's plain layout.
    memory::dims dims = {filter.groups, outputs / filter.groups, inputs},
                 strides = {dims[1], 1, outputs};
    const dims_t kernel = problem_.window.list(&window_axis_t::kernel);
    dims.insert(dims.end(), kernel.begin(), kernel.end());
    for (const int64_t taps : dense_strides(kernel))
        strides.push_back(taps * inputs * outputs);
    convolution_.weights = {dims, memory::data_type::f32, memory::format_tag::any};
    convolution_.bias = {{outputs}, memory::data_type::f32, memory::format_tag::a};
    if (finishing_.low != finishing_t().low || finishing_.high != finishing_t().high)
        convolution_.clamp = {finishing_.low, finishing_.high};

    const auto offer = offer_for(convolution_);
    if (!offer || offer->is_reference) return "oneDNN has no optimised primitive for it";
    convolution_.weights = offer->weights;
    reorder_ = {.source = {dims, memory::data_type::f32, strides}, .result = offer->weights};

    will_read(problem_.source);
    will_finish(finishing_);
    add_filter(context, filter, filter_packer_t::layout_t::plain);
    if (filter.is_constant())
        will_pack(context, std::make_unique<reordering_packer_t>(packer(), reorder_));
    reordered_ = reserve_scratch(static_cast<int64_t>(offer->weights.get_size()));
    scratch_ = reserve_scratch(offer->scratch_bytes);
    return nullptr;
}

void primitive_convolution_kernel_t::execute_impl(const call_t &call) const {
    // A primitive needs its addresses when it is submitted, and a queued lookup comes too late.
    const frame_t &frame = call.frame();
    const bool fetched = !call.asynchronous() && fetch_packed(call);
    prepare_filters(call, fetched);
    const void *reordered = reordered_.of(frame, 0);
    if (fetched && frame.has_packed())
        reordered = weights(frame);
    else
        run(call, reorder_, scratch_,
            {.source = uncached_weights(frame), .result = reordered_.of(frame, 0)});
    run(call, convolution_, scratch_,
        {frame.at(problem_.source), reordered, bias(frame), frame.at(finishing_.result)});
}

} // namespace graft
