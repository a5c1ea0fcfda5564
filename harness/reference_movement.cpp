// The extra ops that move elements, each as the index of the source that an element comes from.
#include <algorithm>
#include <numeric>

#include "graph/op_classes.hpp"
#include "harness/reference_parts.hpp"

namespace graft::harness {
namespace {

/// `source_index` may change the index that it is given, and returns false for padding.
array_t rearranged(const array_t &source, const shape_t &shape, double padding,
                   const std::function<bool(shape_t &)> &source_index) {
    const shape_t strides = row_major_strides(source.shape);
    array_t result{shape, std::vector<double>(bounded_count(shape), padding)};
    for (int64_t element = 0; element < std::ssize(result.values); ++element) {
        shape_t index(shape.size());
        for (int64_t axis = std::ssize(shape) - 1, rest = element; axis >= 0; --axis) {
            index[axis] = rest % shape[axis];
            rest /= shape[axis];
        }
        if (!source_index(index)) continue;
        int64_t offset = 0;
        for (size_t axis = 0; axis < index.size(); ++axis)
            offset += index[axis] * strides[axis];
        result.values[element] = source.values.at(offset);
    }
    return result;
}

/// Only those positions along the axis.
array_t picked(const array_t &source, int64_t axis, const shape_t &positions) {
    shape_t shape = source.shape;
    shape[axis] = std::ssize(positions);
    return rearranged(source, shape, 0, [&](shape_t &index) {
        index[axis] = positions[index[axis]];
        return true;
    });
}

array_t slice(const op_t &op, array_t array) {
    const auto &starts = op.get<shape_t>(extra_attr::starts);
    for (size_t i = 0; i < starts.size(); ++i) {
        const int64_t axis = from_front(op.has(attr_t::axes) ? op.get<shape_t>(attr_t::axes)[i]
                                                             : static_cast<int64_t>(i),
                                        array);
        const int64_t step = op.has(attr_t::strides) ? op.get<shape_t>(attr_t::strides)[i] : 1;
        const int64_t length = array.shape[axis];
        const int64_t end = op.get<shape_t>(extra_attr::ends)[i];
        const int64_t first = starts[i] < 0 ? std::max<int64_t>(length + starts[i], 0) : starts[i];
        shape_t positions;
        for (int64_t at = first; at < length && at < (end < 0 ? length + end : end); ++at)
            if ((at - first) % step == 0) positions.push_back(at);
        array = picked(array, axis, positions);
    }
    return array;
}

std::vector<array_t> split(const op_t &op, const array_t &source) {
    const int64_t axis = from_front(attribute<int64_t>(op, attr_t::axis), source);
    const shape_t equal(op.outputs.size(), source.shape[axis] / std::ssize(op.outputs));
    std::vector<array_t> parts;
    int64_t next = 0;
    for (const int64_t size : attribute(op, attr_t::sizes, equal)) {
        shape_t positions(size);
        std::ranges::generate(positions, [&] { return next++; });
        parts.push_back(picked(source, axis, positions));
    }
    return parts;
}

array_t pad(const op_t &op, const array_t &source) {
    const auto &before = op.get<shape_t>(attr_t::pads_begin);
    shape_t shape = source.shape;
    for (size_t axis = 0; axis < shape.size(); ++axis)
        shape[axis] += before[axis] + op.get<shape_t>(attr_t::pads_end)[axis];
    const double value = cast_to(op.outputs[0].data_type, attribute<float>(op, extra_attr::value));
    return rearranged(source, shape, value, [&](shape_t &index) {
        for (size_t axis = 0; axis < index.size(); ++axis) {
            index[axis] -= before[axis];
            if (index[axis] < 0 || index[axis] >= source.shape[axis]) return false;
        }
        return true;
    });
}

array_t look_up(const op_t &op, const array_t &source, const array_t &indices) {
    const int64_t axis = from_front(attribute<int64_t>(op, attr_t::axis), source);
    shape_t positions;
    for (const double index : indices.values) {
        const auto length = static_cast<double>(source.shape[axis]);
        if (index < -length || index >= length) lacks_meaning("an index that is out of range");
        positions.push_back(static_cast<int64_t>(index < 0 ? index + length : index));
    }
    array_t result = picked(source, axis, positions);
    result.shape.insert(result.shape.erase(result.shape.begin() + axis), indices.shape.begin(),
                        indices.shape.end());
    return result;
}

array_t with_slice(const op_t &op, const array_t &source, const array_t &update, double start) {
    const int64_t axis = from_front(attribute<int64_t>(op, attr_t::axis), source);
    if (start < 0 || start > static_cast<double>(source.shape[axis] - update.shape[axis]))
        lacks_meaning("a start that is out of range");
    // Where each element of the source lies, and from that where those of the update go.
    array_t places = source;
    std::iota(places.values.begin(), places.values.end(), 0.0);
    shape_t positions(update.shape[axis]);
    std::iota(positions.begin(), positions.end(), static_cast<int64_t>(start));
    places = picked(places, axis, positions);

    array_t result = source;
    for (size_t element = 0; element < update.values.size(); ++element)
        result.values[static_cast<size_t>(places.values[element])] = update.values[element];
    return result;
}

} // namespace

std::vector<array_t> evaluate_movement(const op_t &op, const std::vector<const array_t *> &inputs) {
    const array_t &source = *inputs[0];
    if (op.kind == ops::Slice) return {slice(op, source)};
    if (op.kind == ops::Split) return split(op, source);
    if (op.kind == ops::Pad) return {pad(op, source)};
    if (op.kind == ops::Gather) return {look_up(op, source, *inputs[1])};
    if (op.kind == ops::SliceUpdate)
        return {with_slice(op, source, *inputs[1], inputs[2]->values.at(0))};
    if (op.kind != ops::Expand) fail(dnnl_unimplemented, "the reference lacks ", op);
    shape_t wanted = op.get<shape_t>(attr_t::shape);
    std::ranges::replace(wanted, -1, 1);
    return {expand(source, common_shape(source.shape, wanted))};
}

} // namespace graft::harness
