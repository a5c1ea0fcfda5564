// The ops on images by their definitions.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>

#include "harness/reference_parts.hpp"

namespace graft::harness {
namespace {

/// Calls `visit(index)` for each index of the shape, in row-major order.
template <class Visit>
void for_each_index(const shape_t &shape, const Visit &visit) {
    shape_t index(shape.size(), 0);
    for (int64_t left = count_of(shape); left > 0; --left) {
        visit(index);
        for (auto axis = std::ssize(shape) - 1; axis >= 0 && ++index[axis] == shape[axis]; --axis)
            index[axis] = 0;
    }
}

/// Moves one axis to another place.
array_t moved(const array_t &source, int64_t from, int64_t to) {
    shape_t order(source.shape.size());
    std::iota(order.begin(), order.end(), 0);
    order.erase(order.begin() + from);
    order.insert(order.begin() + to, from);
    return transpose(source, order);
}

struct windows_t {
    shape_t outputs;
    /// For each output pixel and tap, the number of the input pixel, or -1 in the padding.
    std::vector<int64_t> pixels;

    windows_t(const op_t &op, const shape_t &inputs, const shape_t &kernel) {
        const auto list = [&](attr_t name, int64_t otherwise) {
            shape_t values = attribute<shape_t>(op, name);
            values.resize(inputs.size(), otherwise);
            return values;
        };
        const shape_t strides = list(attr_t::strides, 1), dilations = list(attr_t::dilations, 1);
        shape_t before = list(attr_t::pads_begin, 0), after = list(attr_t::pads_end, 0);
        const auto auto_pad = attribute<std::string>(op, attr_t::auto_pad, "None");
        for (size_t axis = 0; axis < inputs.size(); ++axis) {
            const int64_t reach = (kernel[axis] - 1) * dilations[axis];
            if (auto_pad != "None") {
                const int64_t spare = (inputs[axis] - 1) % strides[axis];
                const int64_t padding =
                    auto_pad == "VALID" ? 0 : std::max<int64_t>(reach - spare, 0);
                after[axis] = auto_pad == "SAME_LOWER" ? padding / 2 : (padding + 1) / 2;
                before[axis] = padding - after[axis];
            }
            const double steps =
                static_cast<double>(inputs[axis] + before[axis] + after[axis] - reach - 1) /
                static_cast<double>(strides[axis]);
            outputs.push_back(
                1 + static_cast<int64_t>(attribute<std::string>(op, attr_t::rounding_type) == "ceil"
                                             ? std::ceil(steps)
                                             : steps));
            // A convolution truncates towards zero, so its only window may hang over the end.
            const bool rounds_down = op.kind != kind_t::Convolution &&
                                     attribute<std::string>(op, attr_t::rounding_type) != "ceil";
            if (steps <= -1 || (steps < 0 && rounds_down))
                lacks_meaning("a window that is larger than its source");
        }
        for_each_index(outputs, [&](const shape_t &output) {
            for_each_index(kernel, [&](const shape_t &tap) {
                int64_t pixel = 0;
                for (size_t axis = 0; axis < inputs.size() && pixel >= 0; ++axis) {
                    const int64_t at =
                        output[axis] * strides[axis] - before[axis] + tap[axis] * dilations[axis];
                    pixel = at < 0 || at >= inputs[axis] ? -1 : pixel * inputs[axis] + at;
                }
                pixels.push_back(pixel);
            });
        });
    }
};

/// `window` is [taps] and `image` is [pixels, channels]. `filter` is [taps, inputs].
double convolve(std::span<const int64_t> window, const double *image, int64_t channels,
                const double *filter, int64_t inputs) {
    double sum = 0;
    for (const int64_t pixel : window) {
        if (pixel >= 0)
            sum += std::transform_reduce(filter, filter + inputs, image + pixel * channels, 0.0);
        filter += inputs;
    }
    return sum;
}

double pool(const op_t &op, std::span<const int64_t> window, const double *image,
            int64_t channels) {
    double largest = -HUGE_VAL, sum = 0, count = 0;
    for (const int64_t pixel : window) {
        if (pixel < 0) continue;
        const double value = image[pixel * channels];
        if (value > largest || std::isnan(value)) largest = value;
        sum += value;
        ++count;
    }
    if (count == 0) return op.kind == kind_t::MaxPool ? std::numeric_limits<float>::lowest() : 0;
    if (op.kind == kind_t::MaxPool) return largest;
    return sum / (op.get<bool>(attr_t::exclude_pad) ? count : static_cast<double>(window.size()));
}

/// Of an op's data, as it is given.
int64_t axis_of_channels(const op_t &op, const shape_t &shape) {
    return attribute<std::string>(op, attr_t::data_format) == "NCX" ? 1 : std::ssize(shape) - 1;
}

/// Along the last axis.
array_t resized(const op_t &op, const array_t &source, int64_t outputs) {
    const int64_t inputs = source.shape.back();
    if (inputs == outputs) return source;
    const auto mode = attribute<std::string>(op, attr_t::coordinate_transformation_mode);
    const auto position_of = [&](double at) {
        const auto from = static_cast<double>(inputs), to = static_cast<double>(outputs);
        if (mode == "align_corners") return outputs == 1 ? 0 : at * (from - 1) / (to - 1);
        if (mode == "asymmetric") return at * from / to;
        return std::clamp((at + 0.5) * from / to - 0.5, 0.0, from - 1);
    };
    const bool is_nearest = attribute<std::string>(op, attr_t::mode, "nearest") == "nearest";
    array_t result{source.shape};
    result.shape.back() = outputs;
    for (int64_t element = 0; element < bounded_count(result.shape); ++element) {
        const auto value_at = [&](double at) {
            return source.values[element / outputs * inputs +
                                 std::min(static_cast<int64_t>(at), inputs - 1)];
        };
        const double at = position_of(static_cast<double>(element % outputs));
        const double share = at - std::floor(at);
        result.values.push_back(is_nearest ? value_at(mode == "asymmetric" ? at : at + 0.5)
                                           : value_at(at) * (1 - share) + value_at(at + 1) * share);
    }
    return result;
}

} // namespace

array_t groups_as_rows(const op_t &op, const array_t &data) {
    const int64_t images = data.shape[0], groups = op.get<int64_t>(attr_t::groups);
    return {{images, groups, count_of(data.shape) / std::max<int64_t>(images * groups, 1)},
            moved(data, axis_of_channels(op, data.shape), 1).values};
}

array_t rows_as_groups(const op_t &op, const array_t &rows, shape_t shape) {
    const int64_t channels = axis_of_channels(op, shape);
    std::rotate(shape.begin() + 1, shape.begin() + channels, shape.begin() + channels + 1);
    return moved({shape, rows.values}, 1, channels);
}

array_t evaluate_interpolation(const op_t &op, const array_t &source) {
    const auto sizes = attribute<shape_t>(op, attr_t::sizes);
    const auto scales = attribute<std::vector<float>>(op, attr_t::scales);
    const int64_t last = std::ssize(source.shape) - 1;
    if (std::max(std::ssize(sizes), std::ssize(scales)) != last - 1 || op.inputs.size() > 1 ||
        attribute<std::string>(op, attr_t::mode) == "bicubic")
        lacks_meaning("such an interpolation");
    array_t result = source;
    for (int64_t i = 0; i < last - 1; ++i) {
        const int64_t axis = axis_of_channels(op, source.shape) == 1 ? i + 2 : i + 1;
        const int64_t outputs =
            std::ssize(sizes) == last - 1
                ? sizes[i]
                : static_cast<int64_t>(static_cast<float>(source.shape[axis]) * scales[i]);
        result = moved(resized(op, moved(result, axis, last), outputs), last, axis);
    }
    return result;
}

array_t evaluate_transposed_convolution(const op_t &op,
                                        const std::vector<const array_t *> &inputs) {
    if (attribute<std::string>(op, attr_t::auto_pad, "None") != "None")
        lacks_meaning("a transposed convolution with auto_pad");
    const int64_t last = std::ssize(inputs[0]->shape) - 1;
    const int64_t channels = axis_of_channels(op, inputs[0]->shape);
    const array_t source = moved(*inputs[0], channels, last);
    // As [taps..., O, I].
    const array_t weights = attribute<std::string>(op, attr_t::weights_format) == "IOX"
                                ? moved(moved(*inputs[1], 1, last), 0, last)
                                : *inputs[1];
    const shape_t kernel(weights.shape.begin(), weights.shape.end() - 2);
    const int64_t groups = attribute<int64_t>(op, attr_t::groups, 1);
    const int64_t all_inputs = source.shape.back(), depth = all_inputs / groups,
                  group_outputs = weights.shape[last - 1], outputs = groups * group_outputs;
    const auto entry = [&](attr_t name, size_t axis) {
        const auto list = attribute<shape_t>(op, name);
        return axis < list.size() ? list[axis] : 0;
    };
    const auto landing = [&](size_t axis, int64_t pixel, int64_t tap) {
        return pixel * entry(attr_t::strides, axis) + tap * entry(attr_t::dilations, axis) -
               entry(attr_t::pads_begin, axis);
    };

    array_t result{source.shape};
    for (size_t axis = 0; axis < kernel.size(); ++axis)
        result.shape[axis + 1] = landing(axis, source.shape[axis + 1] - 1, kernel[axis] - 1) + 1 -
                                 entry(attr_t::pads_end, axis) +
                                 entry(attr_t::output_padding, axis);
    result.shape.back() = outputs;
    for (int64_t element = 0; element < bounded_count(result.shape); ++element)
        result.values.push_back(inputs.size() > 2 ? inputs[2]->values.at(element % outputs) : 0);

    const double *values = source.values.data();
    for_each_index({source.shape.begin(), source.shape.end() - 1}, [&](const shape_t &pixel) {
        const double *filter = weights.values.data();
        for_each_index(kernel, [&](const shape_t &tap) {
            int64_t target = pixel[0];
            for (size_t axis = 0; axis < kernel.size() && target >= 0; ++axis) {
                const int64_t at = landing(axis, pixel[axis + 1], tap[axis]);
                const int64_t size = result.shape[axis + 1];
                target = at < 0 || at >= size ? -1 : target * size + at;
            }
            for (int64_t o = 0; o < outputs && target >= 0; ++o) {
                const int64_t first = o / group_outputs * depth;
                result.values[target * outputs + o] +=
                    std::transform_reduce(values + first, values + first + depth,
                                          filter + o % group_outputs * all_inputs + first, 0.0);
            }
            filter += group_outputs * all_inputs;
        });
        values += all_inputs;
    });
    return moved(result, last, channels);
}

array_t evaluate_window(const op_t &op, const std::vector<const array_t *> &inputs) {
    const int64_t last = std::ssize(inputs[0]->shape) - 1;
    const bool channels_first = attribute<std::string>(op, attr_t::data_format) == "NCX",
               convolves = op.kind == kind_t::Convolution;
    const array_t source = channels_first ? moved(*inputs[0], 1, last) : *inputs[0];
    const shape_t sizes(source.shape.begin() + 1, source.shape.end() - 1);
    const int64_t channels = source.shape.back();

    array_t weights; // [O, taps..., I]
    if (convolves)
        weights = attribute<std::string>(op, attr_t::weights_format) == "OIX"
                      ? moved(*inputs[1], 1, last)
                      : moved(*inputs[1], last, 0);
    shape_t kernel = convolves ? shape_t(weights.shape.begin() + 1, weights.shape.end() - 1)
                               : op.get<shape_t>(attr_t::kernel);
    kernel.resize(sizes.size());
    const windows_t windows(op, sizes, kernel);
    const int64_t outputs = convolves ? weights.shape[0] : channels, taps = count_of(kernel),
                  pixels = count_of(windows.outputs);
    const int64_t groups = attribute<int64_t>(op, attr_t::groups, 1), depth = channels / groups;

    const int64_t biases = inputs.size() > 2 ? std::ssize(inputs[2]->values) : 0;
    if (biases > 1 && biases != outputs) lacks_meaning("that many biases");

    array_t result{windows.outputs};
    result.shape.insert(result.shape.begin(), source.shape[0]);
    result.shape.push_back(outputs);
    result.values.resize(bounded_count(result.shape));
#pragma omp parallel for if (result.values.size() > 10'000)
    for (int64_t row = 0; row < source.shape[0] * pixels; ++row) {
        const auto window = std::span(windows.pixels).subspan(row % pixels * taps, taps);
        const double *image = source.values.data() + row / pixels * count_of(sizes) * channels;
        for (int64_t o = 0; o < outputs; ++o) {
            double &value = result.values[row * outputs + o];
            value = convolves ? convolve(window, image + o / (outputs / groups) * depth, channels,
                                         &weights.values[o * taps * depth], depth)
                              : pool(op, window, image + o, channels);
            if (biases > 0) value += inputs[2]->values[o % biases];
        }
    }
    return channels_first ? moved(result, last, 1) : result;
}

} // namespace graft::harness
