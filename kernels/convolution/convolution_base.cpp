#include "kernels/convolution/convolution_base.hpp"

#include "kernels/matmul/panels.hpp"

namespace graft {

void convolution_base_t::add_filter(const context_t &context, const filter_t &filter,
                                    filter_packer_t::layout_t layout, const simd::dot_t &dot) {
    filter.for_each_read([&](const tensor_t &tensor) { will_read(tensor); });
    // Whether Winograd wins depends on the size of the image, and so does the packed layout.
    may_use_winograd_ |= context.graph.settings.fpmath != dnnl_fpmath_mode_strict &&
                         filter.taps() == 3 * 3 && filter.groups == 1;
    const filter_packer_t packer(filter, layout, dot);
    // Packing a weight takes about a cycle.
    const double cycles = static_cast<double>(packer.packed_bytes()) / sizeof(float);
    const int workers = workers_for(cycles, context.machine.cores);
    const loop_t packing = loop_t::of_items(packer.tasks(), 1, cycles, workers);
    filters_.push_back(
        {.packer = packer,
         .weights = reserve_shared(packer.packed_bytes()),
         .bias = reserve_shared(bytes_of(dnnl_f32, filter.outputs() + panel_cols())),
         .packing = will_run("pack filter", packing, step_t::when_t::unless_packed)});
}

void convolution_base_t::will_cache_filters(int readers) {
    const auto is_constant = [](const prepared_t &each) {
        return each.packer.filter().is_constant();
    };
    if (!std::ranges::all_of(filters_, is_constant)) return;
    for (const prepared_t &each : filters_)
        will_pack(std::make_unique<filter_packer_t>(each.packer), readers);
}

void convolution_base_t::will_convolve(const convolution_t &problem) {
    will_read(problem.source);
    if (problem.source_quantization)
        problem.source_quantization->for_each([&](const tensor_t &tensor) { will_read(tensor); });
}

void convolution_base_t::will_finish(const finishing_t &finishing) {
    if (finishing.residual) will_read(*finishing.residual);
    will_write(finishing.result);
}

refusal_t convolution_base_t::will_run_epilogue(const context_t &context,
                                                const convolution_t &problem,
                                                row_program_t &epilogue) {
    const dims_t &dims = context.tensors[problem.sum].dims;
    program_builder_t builder(context.machine);
    const program_builder_t::term_t sum = builder.tile(0, dims);
    if (const refusal_t refusal = add_epilogue(context, problem, builder, sum)) return refusal;
    if (const refusal_t refusal = builder.build(epilogue, dims, problem.order)) return refusal;
    will_access(epilogue.reads(), epilogue.writes());
    return nullptr;
}

void convolution_base_t::prepare_filters(const call_t &call, bool fetched) const {
    call.once([this, fetched](frame_t &frame, const threads_t &) {
        // Without a fetch, `packed` means nothing, and must not be taken for cached weights.
        if (!fetched) frame.packed = {};
        for (const prepared_t &each : filters_) {
            auto *bias = each.bias.in<float>(frame.scratch);
            std::fill_n(bias + each.packer.filter().outputs(), panel_cols(), 0.0F);
            each.packer.filter().load_bias(frame, bias);
        }
    });
    const auto needs_packing = [](const frame_t &frame) { return !frame.has_packed(); };
    for (const prepared_t &each : filters_) {
        const auto pack = [&each](const frame_t &frame, int64_t task, int) {
            each.packer.pack(frame, each.weights.in(frame.scratch), task);
        };
        call.parallel_for_if(needs_packing, each.packing, pack);
    }
}

const float *convolution_base_t::weights(const frame_t &frame, size_t filter) const {
    return frame.has_packed() ? reinterpret_cast<const float *>(frame.packed[filter]->data())
                              : uncached_weights(frame, filter);
}

} // namespace graft
