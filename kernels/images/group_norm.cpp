#include "kernels/images/group_norm.hpp"

#include <numeric>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "graph/window.hpp"
#include "kernels/rows/region.hpp"
#include "kernels/rows/rows_kernel.hpp"
#include "kernels/simd/moments.hpp"

namespace graft {
namespace {

/// The mean and the variance of each group, as dense [N, groups].
using group_statistics_t = std::array<tensor_t, 2>;

/// A run is a contiguous part of the source that holds whole groups: an image with its channels
/// last, or else one group. It is read as rows of some width, in which each column belongs to one
/// group. A task sums some rows, and adds up the columns of each group.
class group_statistics_kernel_t final : public kernel_base_t {
public:
    /// Within a run the groups take turns, with so many elements each.
    group_statistics_kernel_t(tensor_t runs, int64_t run_groups, int64_t turn,
                              group_statistics_t statistics)
        : runs_(std::move(runs)), run_groups_(run_groups), turn_(turn),
          statistics_(std::move(statistics)), absorb_(simd::moments_absorber(runs_.type)) {}

    const char *name() const override { return "group_statistics"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        will_read(runs_);
        for (const tensor_t &each : statistics_)
            will_write(each);
        // Rows are several whole vectors, unless that would make them too long for L1.
        const int64_t round = run_groups_ * turn_;
        const int64_t whole_vectors = std::lcm(round, 2 * simd::moments_t::col_unit);
        cols_ = whole_vectors <= context.machine.l1_floats() / 8 ? whole_vectors : round;

        constexpr double cycles_per_element = 0.3;
        const double cycles = cycles_per_element * static_cast<double>(runs_.size());
        const int workers = workers_for(cycles, context.machine.cores);
        // The sums of a part have to be cleared and combined, which only a long one makes up for.
        constexpr int64_t least_part_rows = 32;
        const int64_t runs = runs_.dim(0);
        const int64_t wanted_parts = ceil_div(tasks_for(workers), runs);
        part_size_ =
            cols_ * std::max(ceil_div(runs_.dim(1), cols_ * wanted_parts), least_part_rows);
        parts_ = ceil_div(runs_.dim(1), part_size_);
        task_parts_ = ceil_div(runs * parts_, tasks_for(workers));
        split_ = will_run(name(), loop_t::of_items(runs * parts_, task_parts_, cycles, workers));

        constexpr auto pair_bytes = int64_t{sizeof(sums_t)};
        columns_ = reserve_private(padded_cols() * pair_bytes, workers);
        sums_ = reserve_shared(runs * parts_ * run_groups_ * pair_bytes);
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
            const range_t parts = range_t::block(task, task_parts_, runs_.dim(0) * parts_);
            for (int64_t part = parts.begin; part < parts.end(); ++part)
                sum_part(frame, part, worker);
        });
        call.once([this](frame_t &frame, const threads_t &) { finish(frame); });
    }

    struct sums_t {
        double values = 0;
        double squares = 0;
    };

    int64_t padded_cols() const { return round_up(cols_, simd::moments_t::col_unit); }

    void sum_part(const frame_t &frame, int64_t part, int worker) const {
        const range_t elements = range_t::block(part % parts_, part_size_, runs_.dim(1));
        const int64_t first = part / parts_ * runs_.stride(0) + elements.begin;
        auto *columns = columns_.in<double>(frame.scratch, worker);
        const simd::moments_t moments{columns, columns + padded_cols(), cols_};
        std::fill_n(columns, 2 * padded_cols(), 0.0);
        absorb_(frame.at(runs_) + bytes_of(runs_.type, first), elements.size, moments);

        for (int64_t group = 0; group < run_groups_; ++group) {
            sums_t sums;
            for (int64_t begin = group * turn_; begin < cols_; begin += run_groups_ * turn_) {
                sums.values += std::reduce(moments.sums + begin, moments.sums + begin + turn_);
                sums.squares +=
                    std::reduce(moments.squares + begin, moments.squares + begin + turn_);
            }
            sums_.in<sums_t>(frame.scratch)[part * run_groups_ + group] = sums;
        }
    }

    /// In f64, the mean square less the squared mean keeps all the digits that f32 data have.
    void finish(const frame_t &frame) const {
        auto *means = reinterpret_cast<float *>(frame.at(statistics_[0]));
        auto *variances = reinterpret_cast<float *>(frame.at(statistics_[1]));
        const int64_t group_size = runs_.dim(1) / run_groups_;
        const sums_t *sums = sums_.in<sums_t>(frame.scratch);
        for (int64_t run = 0; run < runs_.dim(0); ++run, sums += parts_ * run_groups_) {
            for (int64_t group = 0; group < run_groups_; ++group) {
                sums_t total;
                for (int64_t part = 0; part < parts_; ++part) {
                    total.values += sums[part * run_groups_ + group].values;
                    total.squares += sums[part * run_groups_ + group].squares;
                }
                const double mean = total.values / static_cast<double>(group_size);
                const double mean_square = total.squares / static_cast<double>(group_size);
                *means++ = static_cast<float>(mean);
                *variances++ = static_cast<float>(std::max(mean_square - mean * mean, 0.0));
            }
        }
    }

    tensor_t runs_; ///< [runs, elements]
    int64_t run_groups_;
    int64_t turn_;
    group_statistics_t statistics_;
    simd::moments_absorber_t absorb_;
    int64_t cols_ = 0;
    int64_t part_size_ = 0;
    int64_t parts_ = 0; ///< Of one run.
    int64_t task_parts_ = 0;
    split_t split_;
    private_scratch_t columns_; ///< The sums of each column, and then those of its squares.
    shared_scratch_t sums_;     ///< For each group of each part.
};

/// The tensor as so many contiguous runs, if its strides allow that.
std::optional<tensor_t> as_runs(const tensor_t &tensor, int64_t count) {
    const std::optional<tensor_t> runs = tensor.reshaped({count, tensor.size() / count});
    return runs && (runs->stride(1) == 1 || runs->dim(1) == 1) ? runs : std::nullopt;
}

refusal_t emit_group_statistics(context_t &context, kernel_list_t &kernels, int node,
                                const group_statistics_t &statistics) {
    const tensor_t &given = context.input(node, 0);
    if (given.empty()) return "its source is empty";
    tensor_t source = given.transposed(channels_last(context.op(node), given.rank()));
    const int64_t groups = statistics[0].dim(1);
    if (const auto runs =
            as_runs(source.transposed(channels_first(source.rank())), statistics[0].size()))
        return emit<group_statistics_kernel_t>(context, kernels, *runs, 1, 1, statistics);

    if (!as_runs(source, source.dim(0))) {
        const tensor_t dense = context.temporary(source.type, source.dims);
        if (const refusal_t refusal = emit_copy(context, kernels, source, dense)) return refusal;
        source = dense;
    }
    return emit<group_statistics_kernel_t>(context, kernels,
                                           as_runs(source, source.dim(0)).value_or(source), groups,
                                           source.dim(-1) / groups, statistics);
}

} // namespace

refusal_t lower_group_norm(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    if (op.kind != ops::GroupNorm) return "an operand of the epilogue is computed before the norm";
    const tensor_t source = context.input(node, 0);
    const int64_t channels = channel_axis(op, source.rank());
    const int64_t images = source.dims[0];
    const int64_t groups = op.get<int64_t>(attr_t::groups);
    const dims_t by_group = {images, groups};
    const group_statistics_t statistics = {context.temporary(dnnl_f32, by_group),
                                           context.temporary(dnnl_f32, by_group)};
    if (const refusal_t refusal = emit_group_statistics(context, kernels, node, statistics))
        return refusal;
    for (size_t output = 1; output < op.outputs.size(); ++output)
        if (const refusal_t refusal =
                emit_copy(context, kernels, statistics[output - 1], context.output(node, output)))
            return refusal;

    // With a value for each channel, the statistics broadcast against the source as it lies.
    dims_t by_channel(source.dims.size(), 1);
    by_channel[0] = images;
    by_channel[channels] = source.dims[channels];
    const tensor_t means = context.temporary(dnnl_f32, by_channel);
    const tensor_t scales = context.temporary(dnnl_f32, by_channel);
    const auto in_groups = [&](const tensor_t &dense) {
        return dense.reshaped({images, groups, source.dims[channels] / groups}).value_or(dense);
    };
    program_builder_t spreader(context.machine);
    const auto variance = spreader.load(statistics[1].unsqueezed(2));
    spreader.store(spreader.load(statistics[0].unsqueezed(2)), in_groups(means));
    spreader.store(spreader.apply("inverse_root", {variance}, op.get<float>(attr_t::epsilon)),
                   in_groups(scales));
    if (const refusal_t refusal = emit<rows_kernel_t>(context, kernels, "rows", spreader))
        return refusal;

    program_builder_t builder(context.machine);
    const size_t parameters = op.get<bool>(attr_t::use_affine) ? op.inputs.size() - 1 : 0;
    const auto parameter = [&](size_t input) {
        return builder.load(along_channels(op, context.input(node, input), source.dims));
    };
    auto scale = builder.load(scales);
    if (parameters > 0) scale = builder.apply("multiply", {scale, parameter(1)});
    const auto centered = builder.apply("subtract", {builder.load(source), builder.load(means)});
    auto normalized = builder.apply("multiply", {centered, scale});
    if (parameters > 1) normalized = builder.apply("add", {normalized, parameter(2)});

    if (const refusal_t refusal =
            add_followers(context, builder, context.graph.nodes[node].outputs[0], normalized,
                          span_of(match.nodes).subspan(1)))
        return refusal;
    return emit<rows_kernel_t>(context, kernels, "group_norm", builder);
}

} // namespace graft
