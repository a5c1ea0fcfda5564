#include "graph/movement.hpp"

#include <utility>

#include "graph/names.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"

namespace graft {
namespace {

/// A list with one value for each of `count` things, or `usual` for all if the op has none.
integers_t list_for(const op_t &op, attr_t name, size_t count, const char *things,
                    const integers_t &usual = {}) {
    const integers_t &list = op.has(name) ? op.get<integers_t>(name) : usual;
    if (list.size() != count)
        bad_shape(op, name_of(name), " has ", list.size(), " values for ", count, ' ', things);
    return list;
}

tensor_t sliced_view(const op_t &op, tensor_t view) {
    const auto &starts = op.get<integers_t>(extra_attr::starts);
    const size_t count = starts.size();
    if (std::cmp_greater(count, view.rank()))
        bad_shape(op, "it slices ", count, " axes of ", to_text(view.dims));
    const dims_t first_axes = identity_order(std::ssize(starts));
    const integers_t ends = list_for(op, extra_attr::ends, count, "starts");
    const integers_t axes =
        list_for(op, attr_t::axes, count, "starts", {first_axes.begin(), first_axes.end()});
    const integers_t steps = list_for(op, attr_t::strides, count, "starts", integers_t(count, 1));

    dims_t sliced_axes;
    for (size_t i = 0; i < count; ++i) {
        const int64_t axis = resolve_axis(op, axes[i], view.rank());
        if (!add_once(sliced_axes, axis)) bad_shape(op, "it slices axis ", axis, " twice");
        if (steps[i] < 1) bad_shape(op, "a stride is ", steps[i], ", and has to be positive");

        // As in Python, an index may count from the end, and may lie beyond either end.
        const int64_t length = view.dims[axis];
        const auto position = [length](int64_t index) {
            return std::clamp<int64_t>(index < 0 ? index + length : index, 0, length);
        };
        const int64_t begin = position(starts[i]);
        const int64_t extent = std::max<int64_t>(position(ends[i]) - begin, 0);
        const int64_t step = std::min(steps[i], std::max<int64_t>(extent, 1));
        if (extent > 0) view.offset += begin * view.strides[axis];
        view.dims[axis] = ceil_div(extent, step);
        view.strides[axis] *= step;
    }
    return view;
}

tensor_t split_view(const op_t &op, tensor_t view, size_t output) {
    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), view.rank());
    const int64_t length = view.dims[axis];
    const size_t parts = op.outputs.size();
    const integers_t equal_sizes(parts, length / static_cast<int64_t>(parts));
    const integers_t sizes = list_for(op, attr_t::sizes, parts, "outputs", equal_sizes);

    int64_t begin = 0;
    for (size_t part = 0; part < parts; ++part) {
        if (sizes[part] < 0 || sizes[part] > length - begin) break;
        if (part == output && sizes[part] > 0) view.offset += begin * view.strides[axis];
        begin += sizes[part];
        if (part + 1 < parts || begin < length) continue;
        view.dims[axis] = sizes[output];
        return view;
    }
    bad_shape(op, "the sizes of its ", parts, " parts do not add up to ", length);
}

tensor_t expanded_view(const op_t &op, const tensor_t &source) {
    const auto &wanted = op.get<integers_t>(attr_t::shape);
    if (wanted.size() > DNNL_MAX_NDIMS) bad_shape(op, "the new rank is too high");
    dims_t shape(wanted.begin(), wanted.end());
    std::ranges::replace(shape, -1, 1);
    const std::optional<dims_t> result = broadcast(source.dims, shape);
    if (!result) bad_shape(op, "cannot expand ", to_text(source.dims), " to ", to_text(shape));
    return source.broadcast_to(*result);
}

} // namespace

dims_t transpose_order(const op_t &op, int64_t rank) {
    const auto &given = op.get<integers_t>(attr_t::order);
    dims_t order;
    if (given.empty()) {
        order = identity_order(rank);
        std::ranges::reverse(order);
    }
    for (const int64_t axis : given)
        if (!add_once(order, resolve_axis(op, axis, rank)))
            bad_shape(op, "the order names axis ", axis, " twice");
    if (std::ssize(order) != rank) bad_shape(op, "the order does not name all ", rank, " axes");
    return order;
}

tensor_t partial_view(const op_t &op, const tensor_t &source, size_t output) {
    if (op.kind == ops::Slice) return sliced_view(op, source);
    if (op.kind == ops::Split) return split_view(op, source, output);
    return expanded_view(op, source);
}

dims_t shapes::reshape(const shape_query_t &query) {
    const op_t &op = query.op;
    const tensor_t &source = query.source();
    const auto &wanted = op.get<integers_t>(attr_t::shape);
    if (wanted.size() > DNNL_MAX_NDIMS) bad_shape(op, "the new rank is too high");
    dims_t result(wanted.begin(), wanted.end());
    for (int64_t axis = 0; axis < std::ssize(result); ++axis)
        if (result[axis] == 0 && op.get<bool>(attr_t::special_zero))
            result[axis] = source.dims[resolve_axis(op, axis, source.rank())];

    // One dim may be -1, and is then whatever the others leave.
    const auto open = std::ranges::find(result, -1);
    if (open != result.end()) *open = 1;
    check_extent(op.outputs[0].id, result, {});
    if (open != result.end() && product(result) != 0) *open = source.size() / product(result);
    if (product(result) != source.size())
        bad_shape(op, "cannot reshape ", to_text(source.dims), " to ",
                  to_text({wanted.begin(), wanted.end()}));
    return result;
}

dims_t shapes::transpose(const shape_query_t &query) {
    return permuted(query.source().dims, transpose_order(query.op, query.source().rank()));
}

dims_t shapes::slice(const shape_query_t &query) {
    return sliced_view(query.op, query.source()).dims;
}

dims_t shapes::split(const shape_query_t &query) {
    return split_view(query.op, query.source(), query.output).dims;
}

dims_t shapes::expand(const shape_query_t &query) {
    return expanded_view(query.op, query.source()).dims;
}

dims_t shapes::concat(const shape_query_t &query) {
    const op_t &op = query.op;
    const tensor_t &first = query.source();
    if (first.rank() == 0) odd_shape(op, "rank 0 has no axis ", op.get<int64_t>(attr_t::axis));
    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), first.rank());
    dims_t result = first.dims;
    result[axis] = 0;
    for (const tensor_t *input : query.inputs) {
        dims_t expected = result;
        if (input->rank() > axis) expected[axis] = input->dims[axis];
        if (input->dims != expected)
            bad_shape(op, to_text(input->dims), " does not line up with ", to_text(first.dims));
        result[axis] = std::min(result[axis] + input->dims[axis], max_elements + 1);
    }
    return result;
}

dims_t shapes::pad(const shape_query_t &query) {
    dims_t result = query.source().dims;
    for (const attr_t side : {attr_t::pads_begin, attr_t::pads_end}) {
        const integers_t pads = list_for(query.op, side, result.size(), "axes");
        for (size_t axis = 0; axis < result.size(); ++axis) {
            if (pads[axis] < 0) bad_shape(query.op, "a pad is negative; Slice takes elements away");
            result[axis] += std::min(pads[axis], max_elements + 1);
        }
    }
    return result;
}

/// The axes of the indices take the place of the one that they index.
dims_t shapes::gather(const shape_query_t &query) {
    const tensor_t &source = query.source();
    const tensor_t &indices = *query.inputs[1];
    const int64_t axis = resolve_axis(query.op, query.op.get<int64_t>(attr_t::axis), source.rank());
    if (source.rank() - 1 + indices.rank() > DNNL_MAX_NDIMS)
        bad_shape(query.op, "the rank of the result is too high");
    dims_t result = source.sliced(axis).dims;
    result.insert(result.begin() + axis, indices.dims.begin(), indices.dims.end());
    return result;
}

dims_t shapes::slice_update(const shape_query_t &query) {
    const tensor_t &source = query.source();
    const tensor_t &update = *query.inputs[1];
    const int64_t axis = resolve_axis(query.op, query.op.get<int64_t>(attr_t::axis), source.rank());
    if (update.rank() != source.rank() || update.dims[axis] > source.dims[axis] ||
        update.sliced(axis).dims != source.sliced(axis).dims)
        bad_shape(query.op, to_text(update.dims), " is no slice of ", to_text(source.dims),
                  " along axis ", axis);
    if (query.inputs[2]->size() != 1) bad_shape(query.op, "the start is not one number");
    return source.dims;
}

} // namespace graft
