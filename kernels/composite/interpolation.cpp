#include "kernels/composite/lowering.hpp"
#include "kernels/indexing/gather_kernel.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

/// A position in the source. It is a fraction of integers, so that no rounding decides a tie.
struct source_position_t {
    int64_t numerator;
    int64_t denominator;
};

source_position_t position_in_source(std::string_view mode, int64_t at, int64_t inputs,
                                     int64_t outputs) {
    if (mode == "align_corners") return {at * (inputs - 1), std::max<int64_t>(outputs - 1, 1)};
    if (mode == "asymmetric") return {at * inputs, outputs};
    // (at + 1/2) * inputs / outputs - 1/2, but not before the first element.
    return {std::max<int64_t>((2 * at + 1) * inputs - outputs, 0), 2 * outputs};
}

/// For each output along one axis. The last two are empty if only the nearest element counts.
struct resampling_t {
    std::vector<int64_t> first;
    std::vector<int64_t> second;
    std::vector<float> share_of_second;
};

resampling_t resampling_of(const op_t &op, int64_t inputs, int64_t outputs) {
    const auto &mode = op.get<std::string>(attr_t::coordinate_transformation_mode);
    const bool is_nearest = op.get<std::string>(attr_t::mode) == "nearest";
    resampling_t resampling;
    for (int64_t at = 0; at < outputs; ++at) {
        const auto [numerator, denominator] = position_in_source(mode, at, inputs, outputs);
        const int64_t below = numerator / denominator;
        const int64_t above = std::min(below + 1, inputs - 1);
        const int64_t rest = numerator % denominator;
        if (is_nearest) {
            const bool rounds_up = mode != "asymmetric" && 2 * rest >= denominator;
            resampling.first.push_back(rounds_up ? above : below);
            continue;
        }
        resampling.first.push_back(below);
        resampling.second.push_back(above);
        resampling.share_of_second.push_back(static_cast<float>(rest) /
                                             static_cast<float>(denominator));
    }
    return resampling;
}

/// With its axes in memory as the source has them, so that a gather copies long runs.
tensor_t temporary_like(context_t &context, const tensor_t &source, data_type_t type,
                        const dims_t &dims) {
    tensor_t temporary = context.temporary(type, dims);
    temporary.strides = strides_in_order(dims, source.memory_order());
    return temporary;
}

refusal_t resample_axis(context_t &context, kernel_list_t &kernels, const op_t &op, int64_t axis,
                        const tensor_t &from, const tensor_t &to) {
    resampling_t resampling = resampling_of(op, from.dims[axis], to.dims[axis]);
    const auto gather = [&](std::vector<int64_t> &indices, const tensor_t &into) {
        const tensor_t table = context.literal(dnnl_s64, std::move(indices));
        return emit_gather(context, kernels, {from, table, into, axis});
    };
    const bool blends = !resampling.second.empty();
    if (!blends && from.type == to.type) return gather(resampling.first, to);

    const tensor_t first = temporary_like(context, from, from.type, to.dims);
    if (const refusal_t refusal = gather(resampling.first, first)) return refusal;
    if (!blends) return emit_copy(context, kernels, first, to);
    const tensor_t second = temporary_like(context, from, from.type, to.dims);
    if (const refusal_t refusal = gather(resampling.second, second)) return refusal;

    tensor_t shares = context.literal(dnnl_f32, std::move(resampling.share_of_second));
    while (shares.rank() < to.rank() - axis)
        shares = shares.unsqueezed(1);
    program_builder_t builder(context.machine);
    const auto share = builder.load(shares);
    const auto one = builder.load(context.literal(dnnl_f32, std::vector{1.0F}));
    const auto of_first =
        builder.apply("multiply", {builder.load(first), builder.apply("subtract", {one, share})});
    builder.store(builder.apply("multiply_add", {builder.load(second), share, of_first}), to);
    return emit<rows_kernel_t>(context, kernels, "blend", builder);
}

} // namespace

refusal_t lower_interpolation(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const op_t &op = context.op(match.nodes[0]);
    const tensor_t result = context.output(match.nodes[0]);
    tensor_t current = context.input(match.nodes[0], 0);
    const bool is_nearest = op.get<std::string>(attr_t::mode) == "nearest";

    // The inner axes go first: theirs are the short runs, and an image that grows is still small.
    for (int64_t axis = current.rank() - 1; axis > 0; --axis) {
        if (current.dims[axis] == result.dims[axis]) continue;
        dims_t dims = current.dims;
        dims[axis] = result.dims[axis];
        const data_type_t type = is_nearest ? current.type : dnnl_f32;
        const tensor_t next =
            dims == result.dims ? result : temporary_like(context, current, type, dims);
        if (const refusal_t refusal = resample_axis(context, kernels, op, axis, current, next))
            return refusal;
        current = next;
    }
    return emit_copy(context, kernels, current, result);
}

} // namespace graft
