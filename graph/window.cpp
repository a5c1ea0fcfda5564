#include "graph/window.hpp"

#include <algorithm>

#include "graph/names.hpp"
#include "graph/shapes.hpp"

namespace graft {
namespace {

/// One value for each spatial axis. A list that is missing or empty is all `otherwise`. Stock
/// oneDNN ignores further values, and its own default for the dilations of MaxPool has some.
dims_t per_axis(const op_t &op, attr_t name, int64_t rank, int64_t least, int64_t otherwise) {
    if (!op.has(name) || op.get<std::vector<int64_t>>(name).empty()) return dims_t(rank, otherwise);
    const auto &values = op.get<std::vector<int64_t>>(name);
    if (std::ssize(values) < rank)
        bad_shape(op, name_of(name), " has ", values.size(), " values for ", rank, " spatial axes");
    for (const int64_t value : values)
        if (value < least || value > max_window_size)
            bad_shape(op, name_of(name), " cannot be ", value);
    return {values.begin(), values.begin() + rank};
}

/// The SAME modes pad for ceil(input / stride) outputs, and differ in which end gets the odd one.
void apply_auto_pad(const std::string &mode, window_axis_t &axis) {
    if (mode == "None") return;
    const int64_t outputs = ceil_div(axis.input, axis.stride);
    const int64_t reach = (outputs - 1) * axis.stride + axis.span();
    const int64_t total = mode == "VALID" ? 0 : std::max<int64_t>(reach - axis.input, 0);
    axis.pad_begin = mode == "SAME_LOWER" ? total - total / 2 : total / 2;
    axis.pad_end = total - axis.pad_begin;
}

int64_t spatial_rank(const op_t &op, const dims_t &source, const dims_t &weights) {
    const int64_t rank = std::ssize(source) - 2;
    if (rank < 1 || rank > 3)
        bad_shape(op, "the source ", to_text(source), " does not have one to three spatial axes");
    if (weights.size() != source.size())
        bad_shape(op, "the weights ", to_text(weights), " differ in rank from the source ",
                  to_text(source));
    return rank;
}

} // namespace

dims_t window_t::list(int64_t window_axis_t::*field) const {
    dims_t values;
    for (const window_axis_t &axis : std::span(axes).last(rank))
        values.push_back(axis.*field);
    return values;
}

bool window_t::is_pointwise() const {
    return std::ranges::all_of(axes, [](const window_axis_t &axis) {
        return axis.kernel == 1 && axis.stride == 1 && axis.pad_begin == 0 && axis.pad_end == 0;
    });
}

dims_t channels_last(const op_t &op, int64_t rank) {
    dims_t order = identity_order(rank);
    if (op.get<std::string>(attr_t::data_format) == "NCX" && rank > 2)
        std::rotate(order.begin() + 1, order.begin() + 2, order.end());
    return order;
}

dims_t channels_first(int64_t rank) {
    dims_t order = identity_order(rank);
    std::rotate(order.begin() + 1, order.end() - 1, order.end());
    return order;
}

dims_t outputs_last(const op_t &op, int64_t rank) {
    dims_t order = identity_order(rank);
    const auto &format = op.get<std::string>(attr_t::weights_format);
    const bool has_taps_last = format == "OIX" || format == "IOX";
    if (has_taps_last) std::rotate(order.begin(), order.begin() + 2, order.end());
    const bool has_outputs_first = format == "OIX" || format == "XOI";
    if (has_outputs_first) std::swap(order[rank - 2], order[rank - 1]);
    return order;
}

window_t window_of(const op_t &op, const dims_t &source, const dims_t &weights) {
    const bool convolves = op.kind == kind_t::Convolution;
    window_t window{.rank = spatial_rank(op, source, convolves ? weights : source)};
    const int64_t rank = window.rank;

    const auto &auto_pad = op.get<std::string>(attr_t::auto_pad);
    const auto pads = [&](attr_t name) {
        return auto_pad == "None" ? per_axis(op, name, rank, -max_window_size, 0) : dims_t(rank, 0);
    };
    const dims_t input = permuted(source, channels_last(op, rank + 2));
    const dims_t kernel = convolves ? permuted(weights, outputs_last(op, rank + 2))
                                    : per_axis(op, attr_t::kernel, rank, 1, 0);
    const dims_t strides = per_axis(op, attr_t::strides, rank, 1, 1);
    const dims_t dilations = per_axis(op, attr_t::dilations, rank, 1, 1);
    const dims_t pads_begin = pads(attr_t::pads_begin);
    const dims_t pads_end = pads(attr_t::pads_end);
    const bool rounds_up = !convolves && op.get<std::string>(attr_t::rounding_type) == "ceil";

    const std::span<window_axis_t> own_axes = std::span(window.axes).last(rank);
    for (int64_t i = 0; i < rank; ++i) {
        window_axis_t &axis = own_axes[i];
        axis = {.input = input[i + 1], // The batch comes first.
                .output = 0,
                .kernel = kernel[i],
                .stride = strides[i],
                .dilation = dilations[i],
                .pad_begin = pads_begin[i],
                .pad_end = pads_end[i]};
        if (axis.kernel < 1 || axis.kernel > max_window_size)
            bad_shape(op, "the kernel cannot have size ", axis.kernel);
        apply_auto_pad(auto_pad, axis);

        // How far the window can move from its first position.
        const int64_t travel = axis.input + axis.pad_begin + axis.pad_end - axis.span();
        // A lone window may hang over the end by less than a stride, if the size is rounded up.
        // Stock's convolution rounds towards zero, which comes to the same.
        const bool may_overhang = (rounds_up || convolves) && -travel < axis.stride;
        if (travel < 0 && !may_overhang)
            odd_shape(op, "a window of ", axis.span(), " does not fit the source ",
                      to_text(source));
        const int64_t steps = rounds_up ? ceil_div(travel, axis.stride) : travel / axis.stride;
        axis.output = 1 + steps;
        axis.pad_end += std::max<int64_t>(steps * axis.stride - travel, 0);
    }
    return window;
}

window_t window_of_transposed(const op_t &op, const dims_t &source, const dims_t &weights) {
    window_t window{.rank = spatial_rank(op, source, weights)};
    const int64_t rank = window.rank;
    const dims_t pixels = permuted(source, channels_last(op, rank + 2));
    const dims_t kernel = permuted(weights, outputs_last(op, rank + 2));
    const dims_t strides = per_axis(op, attr_t::strides, rank, 1, 1);
    const dims_t dilations = per_axis(op, attr_t::dilations, rank, 1, 1);
    const dims_t pads_begin = per_axis(op, attr_t::pads_begin, rank, 0, 0);
    const dims_t pads_end = per_axis(op, attr_t::pads_end, rank, 0, 0);
    const dims_t extra = per_axis(op, attr_t::output_padding, rank, 0, 0);

    const std::span<window_axis_t> own_axes = std::span(window.axes).last(rank);
    for (int64_t i = 0; i < rank; ++i) {
        window_axis_t &axis = own_axes[i];
        axis = {.input = pixels[i + 1], // The batch comes first.
                .kernel = kernel[i],
                .stride = strides[i],
                .dilation = dilations[i],
                .pad_begin = pads_begin[i],
                .pad_end = pads_end[i]};
        for (const int64_t size : {axis.input, axis.kernel})
            if (size < 1 || size > max_window_size)
                bad_shape(op, "an axis cannot have size ", size);
        const int64_t reach = (axis.input - 1) * axis.stride + axis.span();
        axis.output = reach - axis.pad_begin - axis.pad_end + extra[i];
        if (axis.output < 1) bad_shape(op, "its padding leaves nothing of the result");
    }
    return window;
}

dims_t windowed_shape(const op_t &op, const dims_t &source, const dims_t &weights) {
    const window_t window = window_of(op, source, weights);
    const dims_t order = channels_last(op, std::ssize(source));
    const int64_t channels = source[order.back()];
    int64_t result_channels = channels;
    if (op.kind == kind_t::Convolution) {
        const dims_t filter = permuted(weights, outputs_last(op, std::ssize(weights)));
        const int64_t groups = op.get<int64_t>(attr_t::groups);
        const int64_t group_inputs = filter[window.rank];
        const int64_t outputs = filter.back();
        const bool groups_fit = groups >= 1 && channels % groups == 0 &&
                                channels / groups == group_inputs && outputs % groups == 0;
        if (!groups_fit)
            bad_shape(op, "weights ", to_text(weights), " in ", groups, " groups do not fit ",
                      channels, " input channels");
        result_channels = outputs;
    }
    dims_t result = window.list(&window_axis_t::output);
    result.insert(result.begin(), source[0]);
    result.push_back(result_channels);
    return permuted(result, inverse_permutation(order));
}

} // namespace graft
