#include "graph/shape_rules.hpp"

#include <ranges>

#include "graph/shapes.hpp"
#include "graph/window.hpp"

namespace graft {
namespace {

dims_t broadcast_in(const op_t &op, const dims_t &first, const dims_t &second) {
    const bool exact =
        op.has(attr_t::auto_broadcast) && op.get<std::string>(attr_t::auto_broadcast) == "none";
    const std::optional<dims_t> result = broadcast(first, second);
    if (!result || (exact && first != second))
        odd_shape(op, "shapes ", to_text(first), " and ", to_text(second),
                  exact ? " differ, and auto_broadcast is none" : " do not broadcast");
    return *result;
}

/// Refuses parameters. If there are too few, a backend that took them would read past their end.
template <class... Parts>
[[noreturn]] void misfit(const op_t &op, int64_t given, int64_t needed, const Parts &...cause) {
    if (given < needed) bad_shape(op, cause...);
    odd_shape(op, cause...);
}

/// `needed` is how many elements the operand has in its usual form.
void check_fits(const op_t &op, const char *role, const dims_t &operand, const dims_t &result,
                int64_t needed) {
    if (broadcast(operand, result) != result)
        misfit(op, product(operand), needed, role, ' ', to_text(operand), " does not broadcast to ",
               to_text(result));
}

/// Whether one axis holds all the elements.
bool is_list(const dims_t &dims) {
    return contains(dims, product(dims));
}

/// The inputs from `first` on have to be lists with one value for each channel of `data`.
void check_one_per_channel(const shape_query_t &query, size_t first, const dims_t &data) {
    if (data.size() < 2) bad_shape(query.op, "the source ", to_text(data), " has no channels");
    const int64_t channels = data[channels_last(query.op, std::ssize(data)).back()];
    for (const tensor_t *operand : query.inputs | std::views::drop(first))
        if (operand->size() != channels || !operand->reshaped({channels}))
            misfit(query.op, operand->size(), channels, "an input of shape ",
                   to_text(operand->dims), " does not fit ", channels, " channels");
}

} // namespace

dims_t shapes::same(const shape_query_t &query) {
    return query.source().dims;
}

dims_t shapes::along_axis(const shape_query_t &query) {
    resolve_axis(query.op, query.op.get<int64_t>(attr_t::axis), query.source().rank());
    return query.source().dims;
}

dims_t shapes::per_channel(const shape_query_t &query) {
    const dims_t &source = query.source().dims;
    const int64_t channels =
        source.empty() ? 1 : source[channel_axis(query.op, std::ssize(source))];
    for (const tensor_t *parameter : query.inputs | std::views::drop(1))
        check_fits(query.op, "input", along_channels(query.op, *parameter, source).dims, source,
                   channels);
    return source;
}

dims_t shapes::batch_norm(const shape_query_t &query) {
    check_one_per_channel(query, 1, query.source().dims);
    return per_channel(query);
}

dims_t shapes::quantization(const shape_query_t &query) {
    const op_t &op = query.op;
    const dims_t &data = query.source().dims;
    const dims_t grid = quantization_grid(data, quantization_group(op, data));
    const auto check = [&](const char *role, const dims_t &dims) {
        // A list may have any rank. Which of its axes is the long one does not matter.
        const bool lists_agree = is_list(dims) && is_list(grid) && product(dims) == product(grid);
        if (product(dims) != 1 && dims != grid && !lists_agree)
            misfit(op, product(dims), product(grid), role, " of shape ", to_text(dims),
                   " do not fit groups of ", to_text(grid));
    };
    if (op.has(attr_t::scales))
        check("scales", {std::ssize(op.get<std::vector<float>>(attr_t::scales))});
    if (op.has(attr_t::zps) && !op.get<integers_t>(attr_t::zps).empty())
        check("zero points", {std::ssize(op.get<integers_t>(attr_t::zps))});
    if (query.inputs.size() > 1) check("scales", query.inputs[1]->dims);
    if (query.inputs.size() > 2) check("zero points", query.inputs[2]->dims);
    return data;
}

dims_t shapes::broadcast(const shape_query_t &query) {
    return broadcast_in(query.op, query.source().dims, query.inputs[1]->dims);
}

dims_t shapes::select(const shape_query_t &query) {
    const dims_t &condition = query.source().dims;
    const dims_t result = broadcast_in(query.op, query.inputs[1]->dims, query.inputs[2]->dims);
    if (broadcast_in(query.op, condition, result) != result)
        odd_shape(query.op, "the condition ", to_text(condition), " is larger than the values");
    return result;
}

dims_t shapes::reduction(const shape_query_t &query) {
    const tensor_t &source = query.source();
    dims_t axes;
    for (const int64_t axis : query.op.get<integers_t>(attr_t::axes))
        add_once(axes, resolve_axis(query.op, axis, source.rank()));

    dims_t result;
    for (int64_t axis = 0; axis < source.rank(); ++axis) {
        if (!contains(axes, axis))
            result.push_back(source.dims[axis]);
        else if (query.op.get<bool>(attr_t::keep_dims))
            result.push_back(1);
    }
    return result;
}

/// The statistic has one value along the axis.
dims_t shapes::softmax(const shape_query_t &query) {
    const auto axis = query.op.get<int64_t>(attr_t::axis);
    dims_t result = query.source().dims;
    if (result.empty()) odd_shape(query.op, "rank 0 has no axis ", axis);
    const int64_t index = resolve_axis(query.op, axis, std::ssize(result));
    if (query.output > 0) result[index] = 1;
    return result;
}

/// The statistics lose the axes that the norm runs along, unless the program declares them with the
/// source's rank.
dims_t shapes::norm(const shape_query_t &query) {
    if (query.output == 0) return per_channel(query);
    const int64_t rank = query.source().rank();
    dims_t result = query.source().dims;
    result.resize(resolve_axis(query.op, query.op.get<int64_t>(attr_t::begin_norm_axis), rank));
    if (query.declared_rank == rank) result.resize(rank, 1);
    return result;
}

dims_t shapes::matmul(const shape_query_t &query) {
    const op_t &op = query.op;
    const tensor_t &source = query.source();
    const tensor_t &weights = *query.inputs[1];
    if (source.rank() == 0 || weights.rank() == 0) bad_shape(op, "an operand has rank 0");
    const tensor_t left = left_matrix(op, source);
    const tensor_t right = right_matrix(op, weights);
    if (left.dim(-1) != right.dim(-2))
        bad_shape(op, "K is ", left.dim(-1), " in the source and ", right.dim(-2),
                  " in the weights");

    dims_t result = broadcast_in(op, {left.dims.begin(), left.dims.end() - 2},
                                 {right.dims.begin(), right.dims.end() - 2});
    if (source.rank() > 1) result.push_back(left.dim(-2));
    if (weights.rank() > 1) result.push_back(right.dim(-1));
    if (left.dim(-1) == 0 && !contains(result, 0))
        fail(dnnl_invalid_graph_op, op, ": K is 0 but the result is not empty");
    if (query.inputs.size() < 3) return result;

    const dims_t bias = without_leading_ones(*query.inputs[2]).dims;
    // No backend has a meaning for such a bias, and one that was asked might crash.
    if (bias.size() > result.size())
        bad_shape(op, "bias ", to_text(bias), " has more axes than the result ", to_text(result));
    check_fits(op, "bias", bias, result, right.dim(-1));
    return result;
}

dims_t shapes::convolution(const shape_query_t &query) {
    const dims_t result = windowed_shape(query.op, query.source().dims, query.inputs[1]->dims);
    check_one_per_channel(query, 2, result);
    return result;
}

/// The statistics have a value for each group of each image.
dims_t shapes::group_norm(const shape_query_t &query) {
    const dims_t &source = query.source().dims;
    check_one_per_channel(query, 1, source);
    const int64_t channels = source[channel_axis(query.op, std::ssize(source))];
    const int64_t groups = query.op.get<int64_t>(attr_t::groups);
    if (groups < 1 || channels % groups != 0)
        bad_shape(query.op, channels, " channels do not make ", groups, " equal groups");
    return query.output == 0 ? source : dims_t{source[0], groups};
}

dims_t shapes::interpolation(const shape_query_t &query) {
    const op_t &op = query.op;
    const tensor_t &source = query.source();
    if (source.rank() < 3)
        bad_shape(op, "the source ", to_text(source.dims), " has no spatial axis");
    const dims_t order = channels_last(op, source.rank());
    const size_t axes = source.dims.size() - 2;
    const bool has_sizes =
        op.has(attr_t::sizes) && op.get<integers_t>(attr_t::sizes).size() == axes;
    const bool has_scales =
        op.has(attr_t::scales) && op.get<std::vector<float>>(attr_t::scales).size() == axes;
    if (has_sizes == has_scales)
        bad_shape(op, "it needs either a size or a scale for each of ", axes, " spatial axes");

    dims_t result = source.dims;
    for (size_t axis = 0; axis < axes; ++axis) {
        const int64_t input = source.dims[order[axis + 1]]; // The batch comes first.
        const double output =
            has_sizes
                ? static_cast<double>(op.get<integers_t>(attr_t::sizes)[axis])
                : static_cast<float>(input) * op.get<std::vector<float>>(attr_t::scales)[axis];
        // No NaN is within them.
        const auto is_within_limits = [](double size) {
            return size >= 1 && size <= max_window_size;
        };
        if (!is_within_limits(output) || !is_within_limits(static_cast<double>(input)))
            bad_shape(op, "it cannot resize an axis of ", input, " to ", output);
        result[order[axis + 1]] = static_cast<int64_t>(output);
    }
    return result;
}

dims_t shapes::transposed_convolution(const shape_query_t &query) {
    const op_t &op = query.op;
    const dims_t &source = query.source().dims;
    const dims_t &weights = query.inputs[1]->dims;
    dims_t result = window_of_transposed(op, source, weights).list(&window_axis_t::output);

    const dims_t order = channels_last(op, std::ssize(source));
    const dims_t filter = permuted(weights, outputs_last(op, std::ssize(weights)));
    const int64_t channels = source[order.back()];
    const int64_t groups = op.get<int64_t>(attr_t::groups);
    if (groups < 1 || channels < groups || channels % groups != 0 || filter.end()[-2] != channels)
        bad_shape(op, "weights ", to_text(weights), " in ", groups, " groups do not fit ", channels,
                  " input channels");
    result.insert(result.begin(), source[0]);
    result.push_back(filter.back() * groups);
    result = permuted(result, inverse_permutation(order));
    check_one_per_channel(query, 2, result);
    return result;
}

dims_t shapes::pool(const shape_query_t &query) {
    return windowed_shape(query.op, query.source().dims);
}

} // namespace graft
