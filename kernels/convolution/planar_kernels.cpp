#include "kernels/convolution/planar_kernels.hpp"

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/convolver.hpp"
#include "kernels/convolution/plane_walk.hpp"

namespace graft {
namespace {

constexpr refusal_t slower_than_channels = "vectors across the channels are faster";

/// What the work would take with the vectors across the channels, which come in `runs` of so many
/// and are filled up to whole vectors. `cycles_per_lane` is for one channel of one pixel.
double cycles_across_channels(const tensor_t &source, const tensor_t &result, int64_t runs,
                              int64_t taps, double cycles_per_lane) {
    // With the write and the read of its temporary.
    constexpr double cycles_to_transpose = 2;
    constexpr double cycles_to_move = 0.3;
    // To find a tap's address, in a table or not.
    constexpr double cycles_per_tap = 1.5;
    const auto cycles_to_access = [&](const tensor_t &image) {
        const bool is_reordered = image.stride(-1) != 1 && image.dim(-1) > 1;
        return static_cast<double>(image.size()) *
               (cycles_to_move + (is_reordered ? cycles_to_transpose : 0));
    };
    const int64_t lanes = round_up(result.dim(-1) / runs, panel_cols() / 2);
    const double per_run =
        cycles_per_tap * static_cast<double>(taps) + cycles_per_lane * static_cast<double>(lanes);
    const int64_t pixels = result.size() / result.dim(-1);
    return cycles_to_access(source) + cycles_to_access(result) +
           static_cast<double>(pixels * runs) * per_run;
}

/// The walk's own estimate is for planes that are contiguous.
double cycles_along_width(const plane_walk_t &walk, const tensor_t &source,
                          const tensor_t &result) {
    const auto cycles_to_scatter = [](const tensor_t &image) {
        // With a cache line or more of channels, each element comes from a line of its own.
        const double per_element = image.dim(-1) < 16 ? 1 : 8;
        return has_planes(image) ? 0 : per_element * static_cast<double>(image.size());
    };
    return walk.loop().cycles + cycles_to_scatter(source) + cycles_to_scatter(result);
}

class planar_convolution_kernel_t final : public convolution_base_t {
public:
    planar_convolution_kernel_t(convolution_t problem, plane_walk_t walk)
        : problem_(std::move(problem)), walk_(std::move(walk)) {}

    const char *name() const override { return "planar_convolution"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        convolution_t by_planes = problem_;
        by_planes.order = permuted(problem_.order, channels_first(problem_.source.rank()));
        if (const refusal_t refusal = will_run_epilogue(context, by_planes, epilogue_))
            return refusal;
        will_convolve(problem_);
        // As the other kernels pack it, so that all shapes and layouts share one packed filter.
        add_filter(context, problem_.filter, filter_packer_t::direct_layout(problem_.filter));
        const int workers = will_run(name(), walk_.loop()).workers;
        will_cache_filters(workers);

        planes_ = reserve_private(walk_.scratch_bytes(), workers);
        const int64_t result_floats = microkernels_.most_outputs * walk_.result_floats();
        results_ = reserve_private(bytes_of(dnnl_f32, result_floats), workers);
        epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
        return nullptr;
    }

    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        return unshared(epilogue_.inplace_pairs());
    }

    void execute_impl(const call_t &call) const override {
        prepare_filters(call, fetch_packed(call));
        call.parallel_for(
            walk_.loop().split, [this](const frame_t &frame, int64_t task, int worker) {
                const plane_walk_t::patch_t patch = walk_.patch_of(task);
                walk_.pad(patch, planes_.in<float>(frame.scratch, worker));
                for (int64_t group = patch.groups.begin; group < patch.groups.end(); ++group)
                    convolve_group(frame, patch, group, worker);
            });
    }

    void convolve_group(const frame_t &frame, const plane_walk_t::patch_t &patch, int64_t group,
                        int worker) const {
        simd::plane_job_t job =
            walk_.stage(frame, patch, group, planes_.in<float>(frame.scratch, worker));
        job.result = results_.in<float>(frame.scratch, worker);
        const int64_t outputs = problem_.filter.outputs() / problem_.filter.groups;
        // A panel holds a whole number of these steps.
        for (int64_t first = 0; first < outputs; first += microkernels_.most_outputs) {
            const int64_t channel = group * outputs + first;
            const simd::plane_filter_t filter{
                .weights = weights(frame) + packer().first_weight_of(channel),
                .weights_stride = packer().row_floats(),
                .bias = bias(frame) + channel,
                .outputs = std::min(outputs - first, microkernels_.most_outputs),
                .result_stride = walk_.result_floats()};
            microkernels_.convolve(job, filter);
            for (int64_t i = 0; i < filter.outputs; ++i)
                walk_.finish(epilogue_, frame, epilogue_scratch_.in(frame.scratch, worker), patch,
                             channel + i, job.result + i * filter.result_stride);
        }
    }

    convolution_t problem_;
    plane_walk_t walk_;
    simd::plane_microkernels_t microkernels_ = simd::plane_microkernels();
    row_program_t epilogue_;
    private_scratch_t planes_;
    private_scratch_t results_;
    private_scratch_t epilogue_scratch_;
};

class planar_pooling_kernel_t final : public kernel_base_t {
public:
    planar_pooling_kernel_t(plane_walk_t walk, bool takes_maximum, tensor_t source, tensor_t result)
        : walk_(std::move(walk)), source_(std::move(source)), result_(std::move(result)),
          microkernel_(takes_maximum ? simd::plane_microkernels().maximum
                                     : simd::plane_microkernels().average) {}

    const char *name() const override { return "planar_pooling"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        if (const refusal_t refusal =
                build_tile_store(store_, result_, channels_first(result_.rank()), context.machine))
            return refusal;
        will_read(source_);
        will_write(result_);
        const int workers = will_run(name(), walk_.loop()).workers;
        planes_ = reserve_private(walk_.scratch_bytes(), workers);
        results_ = reserve_private(bytes_of(dnnl_f32, walk_.result_floats()), workers);
        store_scratch_ = reserve_private(store_.scratch_bytes(), workers);
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(walk_.loop().split, [this](const frame_t &frame, int64_t task,
                                                     int worker) {
            const plane_walk_t::patch_t patch = walk_.patch_of(task);
            auto *planes = planes_.in<float>(frame.scratch, worker);
            walk_.pad(patch, planes);
            for (int64_t channel = patch.groups.begin; channel < patch.groups.end(); ++channel) {
                simd::plane_job_t job = walk_.stage(frame, patch, channel, planes);
                job.result = results_.in<float>(frame.scratch, worker);
                microkernel_(job);
                walk_.finish(store_, frame, store_scratch_.in(frame.scratch, worker), patch,
                             channel, job.result);
            }
        });
    }

    plane_walk_t walk_;
    tensor_t source_;
    tensor_t result_;
    void (*microkernel_)(const simd::plane_job_t &);
    row_program_t store_;
    private_scratch_t planes_;
    private_scratch_t results_;
    private_scratch_t store_scratch_;
};

/// Whether padding of one value gives each window its right result.
bool can_pad_planes(const op_t &op, const window_t &window) {
    return std::ranges::all_of(window.axes, [&](const window_axis_t &axis) {
        const int64_t last_start = axis.first_input(axis.output - 1);
        if (op.kind == kind_t::MaxPool) {
            // A window that is all padding gives the lowest float, and not -inf.
            return axis.dilation == 1 && axis.pad_begin < axis.kernel && last_start < axis.input;
        }
        const bool stays_inside = axis.pad_begin == 0 && last_start + axis.span() <= axis.input;
        return stays_inside || !op.get<bool>(attr_t::exclude_pad);
    });
}

} // namespace

refusal_t emit_planar_convolution(const context_t &context, kernel_list_t &kernels,
                                  const convolution_t &problem) {
    const filter_t &filter = problem.filter;
    // Where the epilogue's result goes says more than a sum that is never stored.
    const int last = problem.epilogue.empty()
                         ? problem.sum
                         : context.graph.nodes[problem.epilogue.back()].outputs[0];
    if (context.tensors[last].dims != context.tensors[problem.sum].dims)
        return "an operand would enlarge the result";
    const tensor_t result = context.tensors[last].transposed(problem.order);
    plane_walk_t walk({.source = problem.source,
                       .window = problem.window,
                       .groups = filter.groups,
                       .group_outputs = filter.outputs() / filter.groups},
                      context.machine);
    if (!walk.is_feasible()) return "the window is too large";

    // Channel by channel, or in half a panel, each multiply-add needs a load or a permute too.
    const bool is_dense = !filter.is_depthwise() && !filter.has_narrow_groups();
    const bool fills_panel = is_dense && filter.outputs() / filter.groups > panel_cols() / 2;
    double slowdown = 2;
    if (is_dense)
        slowdown = (fills_panel ? 1 : 1.2) *
                   convolver_t::share_as_dot_products(problem.window, filter, filter.inputs());
    const double cycles_per_lane =
        static_cast<double>(filter.taps() * filter.inputs()) * slowdown * cycles_per_multiply_add;
    if (cycles_along_width(walk, problem.source, result) >=
        cycles_across_channels(problem.source, result, is_dense ? filter.groups : 1, filter.taps(),
                               cycles_per_lane))
        return slower_than_channels;
    return emit<planar_convolution_kernel_t>(context, kernels, problem, std::move(walk));
}

refusal_t emit_planar_pooling(const context_t &context, kernel_list_t &kernels, const op_t &op,
                              const window_t &window, const tensor_t &source,
                              const tensor_t &result) {
    // Beyond this, the pooling across channels has a more accurate sum.
    constexpr int64_t max_taps = 256;
    if (window.taps() > max_taps || !can_pad_planes(op, window)) return "the window does not suit";
    const bool takes_maximum = op.kind == kind_t::MaxPool;
    plane_walk_t walk({.source = source,
                       .window = window,
                       .groups = source.dim(-1),
                       .padding = takes_maximum ? -std::numeric_limits<float>::infinity() : 0},
                      context.machine);
    if (!walk.is_feasible()) return "the window is too large";
    const double cycles_per_lane = 2 * static_cast<double>(window.taps()) * cycles_per_multiply_add;
    if (cycles_along_width(walk, source, result) >=
        cycles_across_channels(source, result, 1, window.taps(), cycles_per_lane))
        return slower_than_channels;
    return emit<planar_pooling_kernel_t>(context, kernels, std::move(walk), takes_maximum, source,
                                         result);
}

} // namespace graft
