// Shapes, views and copies.
#include <cmath>
#include <numeric>

#include "base/failure.hpp"
#include "graph/shapes.hpp"
#include "provider/evaluation.hpp"
#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

dims_t as_dims(const integers_t &values) {
    require(values.size() <= DNNL_MAX_NDIMS, "it asks for ", values.size(),
            " axes, and Graft takes up to ", DNNL_MAX_NDIMS);
    return {values.begin(), values.end()};
}

/// Likewise, of a shape that has no special values.
dims_t as_shape(const integers_t &values) {
    dims_t dims = as_dims(values);
    check_extent(0, dims, {});
    return dims;
}

term_t shape(const call_t &call) {
    const dims_t &dims = call[0]->dims;
    const int64_t rank = call[0]->rank();
    const auto position = [&](int64_t axis) {
        return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
    };
    const int64_t begin = position(call.integer("start", 0));
    const int64_t end = std::max(position(call.integer("end", rank)), begin);
    return call.b.integers({dims.begin() + begin, dims.begin() + end}, {end - begin});
}

term_t constant_of_shape(const call_t &call) {
    builder_t &b = call.b;
    const term_t value =
        call.has("value") ? b.literal(call.get<host_tensor_t>("value")) : b.number(0);
    return b.expand(b.reshape(value, {}), as_shape(call.integers(0)));
}

refusal_t why_not_constant_of_shape(const node_view_t &node) {
    return plain_types.has(node.output(0).type) ? nullptr : "Graft does not fill with codes";
}

/// ONNX Runtime adds the steps up one by one, in the type of the result.
template <class T>
term_t range_of(builder_t &b, data_type_t type, T start, T limit, T step) {
    require(step != 0, "its step is zero");
    const double steps = std::ceil((static_cast<double>(limit) - static_cast<double>(start)) /
                                   static_cast<double>(step));
    require(steps <= static_cast<double>(max_elements), "it has too many elements");
    host_tensor_t values =
        host_tensor_t::allocate(type, {static_cast<int64_t>(std::max(steps, 0.0))});
    const std::span<T> elements = values.elements<T>();
    for (size_t index = 0; index < elements.size(); ++index)
        elements[index] = index == 0 ? start : elements[index - 1] + step;
    return b.literal(std::move(values));
}

term_t range(const call_t &call) {
    for (const term_t operand : call.operands())
        require(operand->size() == 1, "its inputs are not scalars");
    const auto real = [&](size_t index) { return evaluate(call[index]).floats()[0]; };
    const auto whole = [&](size_t index) { return call.integers(index)[0]; };
    if (call[0]->type == dnnl_f32) return range_of(call.b, dnnl_f32, real(0), real(1), real(2));
    return call.b.cast(range_of(call.b, dnnl_s64, whole(0), whole(1), whole(2)), call[0]->type);
}

term_t reshape(const call_t &call) {
    // The core's rule says what the zeros and a -1 stand for.
    const term_t spelled = call.b.op(
        ops::StaticReshape, {call[0]},
        {{attr_t::shape, call.integers(1)}, {attr_t::special_zero, !call.flag("allowzero")}});
    return call.b.reshape(call[0], spelled->dims);
}

term_t flatten(const call_t &call) {
    const dims_t &dims = call[0]->dims;
    const int64_t given = call.integer("axis", 1);
    const int64_t axis = given == call[0]->rank() ? given : call.resolve(given, call[0]->rank());
    return call.b.reshape(call[0], {product({dims.begin(), dims.begin() + axis}),
                                    product({dims.begin() + axis, dims.end()})});
}

term_t squeeze(const call_t &call) {
    const term_t x = call[0];
    integers_t axes = call.integers(1, "axes");
    for (int64_t &axis : axes) {
        axis = call.resolve(axis, x->rank());
        require(x->dims[axis] == 1, "axis ", axis, " of ", to_text(x->dims), " is not of size one");
    }
    dims_t kept;
    for (int64_t axis = 0; axis < x->rank(); ++axis)
        if (axes.empty() ? x->dims[axis] != 1 : !contains(axes, axis))
            kept.push_back(x->dims[axis]);
    return call.b.reshape(x, kept);
}

term_t unsqueeze(const call_t &call) {
    integers_t axes = call.integers(1, "axes");
    const int64_t rank = call[0]->rank() + std::ssize(axes);
    for (int64_t &axis : axes)
        axis = call.resolve(axis, rank);
    std::ranges::sort(axes);
    require(std::ranges::adjacent_find(axes) == axes.end(), "it names an axis twice");
    integers_t dims = list_of(call[0]->dims);
    for (const int64_t axis : axes)
        dims.insert(dims.begin() + axis, 1);
    return call.b.reshape(call[0], as_dims(dims));
}

term_t transpose(const call_t &call) {
    return call.b.op(ops::StaticTranspose, {call[0]}, {{attr_t::order, call.list("perm")}});
}

/// Views have no negative strides, so the elements are gathered.
term_t slice_backwards(builder_t &b, term_t x, int64_t axis, int64_t start, int64_t end,
                       int64_t step) {
    const int64_t length = x->dims[axis];
    if (length == 0) return x;
    const int64_t first = std::clamp<int64_t>(start < 0 ? start + length : start, 0, length - 1);
    // ONNX Runtime takes the largest integers for "to the end", whichever way that is.
    const bool is_open = end == INT32_MAX || end == INT64_MAX;
    const int64_t stop =
        is_open ? -1 : std::clamp<int64_t>(end < 0 ? end + length : end, -1, length - 1);
    integers_t indices;
    for (int64_t index = first; index > stop; index += std::max(step, -length))
        indices.push_back(index);
    return b.gather(x, b.integers(indices, {std::ssize(indices)}), axis);
}

term_t slice(const call_t &call) {
    const integers_t starts = call.integers(1);
    const integers_t ends = call.integers(2);
    const integers_t axes =
        call.has_input(3) ? call.integers(3) : list_of(identity_order(std::ssize(as_dims(starts))));
    const integers_t steps = call.has_input(4) ? call.integers(4) : integers_t(starts.size(), 1);
    for (const integers_t *list : {&ends, &axes, &steps})
        require(list->size() == starts.size(), "its lists differ in length");

    term_t x = call[0];
    for (size_t i = 0; i < starts.size(); ++i) {
        const int64_t axis = call.resolve(axes[i], x->rank());
        x = steps[i] < 0 ? slice_backwards(call.b, x, axis, starts[i], ends[i], steps[i])
                         : call.b.slice(x, axis, starts[i], ends[i], steps[i]);
    }
    return x;
}

term_t split(const call_t &call) {
    const int64_t axis = call.resolve(call.integer("axis", 0), call[0]->rank());
    const int64_t length = call[0]->dims[axis];
    const int64_t parts = std::ssize(call.node().outputs);
    integers_t sizes = call.integers(1, "split");
    if (sizes.empty()) {
        sizes.assign(parts, ceil_div(length, parts));
        // Only this way of asking allows a shorter last part.
        if (call.has("num_outputs")) sizes.back() = length - (parts - 1) * sizes[0];
    }
    const auto is_within = [&](int64_t size) { return size >= 0 && size <= length; };
    require(std::ssize(sizes) == parts && std::ranges::all_of(sizes, is_within) &&
                std::reduce(sizes.begin(), sizes.end()) == length,
            "the sizes of its ", parts, " parts do not add up to ", length);

    int64_t begin = sizes[0];
    for (int64_t part = 1; part < parts; ++part) {
        call.set_output(part, call.b.slice(call[0], axis, begin, begin + sizes[part]));
        begin += sizes[part];
    }
    return call.b.slice(call[0], axis, 0, sizes[0]);
}

term_t concat(const call_t &call) {
    return call.b.op(ops::Concat, call.operands(), {{attr_t::axis, call.integer("axis", 0)}});
}

term_t tile(const call_t &call) {
    builder_t &b = call.b;
    const integers_t repeats = call.integers(1);
    term_t x = call[0];
    require(std::ssize(repeats) == x->rank(), "it has ", repeats.size(), " repeats for ",
            to_text(x->dims));
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
        if (repeats[axis] == 1) continue;
        dims_t dims = x->dims;
        const int64_t outer = product({dims.begin(), dims.begin() + axis});
        const int64_t inner = product({dims.begin() + axis, dims.end()});
        const term_t repeated =
            b.expand(b.reshape(x, {outer, 1, inner}), as_shape({outer, repeats[axis], inner}));
        dims[axis] *= repeats[axis];
        x = b.reshape(repeated, dims);
    }
    return x;
}

refusal_t why_not_pad(const node_view_t &node) {
    if (node.word("mode", "constant") != "constant") return "Graft pads only with a constant";
    if (!node.has_input(2) || is_float(node.input(0).type)) return nullptr;
    // The core takes it as an f32, which holds integers up to here.
    constexpr float largest_exact = 0x1p24;
    const host_tensor_t *value = node.constant(2);
    return value != nullptr && value->size() == 1 && std::abs(value->floats()[0]) < largest_exact
               ? nullptr
               : "it pads with an integer that may be too large";
}

term_t pad(const call_t &call) {
    term_t x = call[0];
    const integers_t pads = call.integers(1);
    const integers_t axes =
        call.has_input(3) ? call.integers(3) : list_of(identity_order(x->rank()));
    require(pads.size() == 2 * axes.size(), "it has ", pads.size(), " pads for ", axes.size(),
            " axes");
    const std::vector<float> value =
        call.has_input(2) ? evaluate(call[2]).floats() : std::vector{0.0F};
    require(value.size() == 1, "its value is not one number");

    integers_t before(x->rank());
    integers_t after(x->rank());
    for (size_t i = 0; i < axes.size(); ++i) {
        const int64_t axis = call.resolve(axes[i], x->rank());
        before[axis] = pads[i];
        after[axis] = pads[i + axes.size()];
    }
    const auto growth_of = [](integers_t counts) {
        for (int64_t &count : counts)
            count = std::max<int64_t>(count, 0);
        return counts;
    };
    if (std::ranges::any_of(pads, [](int64_t count) { return count > 0; }))
        x = call.b.op(ops::Pad, {x},
                      {{attr_t::pads_begin, growth_of(before)},
                       {attr_t::pads_end, growth_of(after)},
                       {extra_attr::value, value[0]}});
    // A negative pad takes elements away.
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
        const int64_t end = x->dims[axis] + std::min<int64_t>(after[axis], 0);
        require(end >= 0 && before[axis] >= -end, "its pads take away more than there is");
        x = call.b.slice(x, axis, -std::min<int64_t>(before[axis], 0), end);
    }
    return x;
}

term_t triangle(const call_t &call) {
    builder_t &b = call.b;
    const term_t x = call[0];
    require(x->rank() >= 2, "its input ", to_text(x->dims), " is no matrix");
    const integers_t given = call.has_input(1) ? call.integers(1) : integers_t{0};
    require(given.size() == 1, "its diagonal is not one number");
    const int64_t diagonal = std::clamp(given[0], -x->dim(-2), x->dim(-1));
    const term_t rows = b.sequence(x->dim(-2), 1, diagonal);
    const term_t cols = b.sequence(x->dim(-1));
    const kind_t is_kept =
        call.flag("upper", true) ? ops::GreaterEqual : op_kind(graft_op_less_equal);
    const term_t mask = b.op(is_kept, {cols, b.reshape(rows, {x->dim(-2), 1})}, {}, dnnl_boolean);
    return b.select(mask, x, b.filled(0, x->type, {}));
}

lowering_t view(std::string_view op, term_t (*lower)(const call_t &), types_t types,
                std::vector<std::string_view> attributes, std::vector<size_t> deciding = {}) {
    return {op, lower, types, std::move(attributes), std::move(deciding), false, work_t::view};
}

} // namespace

lowerings_t movement_lowerings() {
    constexpr types_t any_type = {plain_types, code_types};
    return {
        {.op = "Shape",
         .lower = shape,
         .types = any_type,
         .attributes = {"start", "end"},
         .work = work_t::measure},
        {.op = "Size",
         .lower = [](const call_t &call) { return call.b.integers({call[0]->size()}, {}); },
         .types = any_type,
         .work = work_t::measure},
        {.op = "ConstantOfShape",
         .lower = constant_of_shape,
         .types = dnnl_s64,
         .attributes = {"value"},
         .deciding = {0},
         .work = work_t::view,
         .why_not = why_not_constant_of_shape},
        // The attribute concerns 16-bit floats alone.
        view("Range", range, {dnnl_f32, dnnl_s32, dnnl_s64}, {"stash_type"}, {0, 1, 2}),

        view("Identity", [](const call_t &call) { return call[0]; }, movable_types, {}),
        view("Reshape", reshape, plain_types, {"allowzero"}, {1}),
        view("Flatten", flatten, plain_types, {"axis"}),
        view("Squeeze", squeeze, plain_types, {"axes"}, {1}),
        view("Unsqueeze", unsqueeze, plain_types, {"axes"}, {1}),
        view("Transpose", transpose, plain_types, {"perm"}),
        view("Slice", slice, movable_types, {}, {1, 2, 3, 4}),
        view("Split", split, movable_types, {"axis", "split", "num_outputs"}, {1}),
        view("Expand",
             [](const call_t &call) { return call.b.expand(call[0], as_shape(call.integers(1))); },
             movable_types, {}, {1}),

        {"Concat", concat, plain_types, {"axis"}},
        {"Tile", tile, plain_types, {}, {1}},
        {.op = "Pad",
         .lower = pad,
         .types = movable_types,
         .attributes = {"mode"},
         .deciding = {1, 2, 3},
         .why_not = why_not_pad},

        {"Trilu", triangle, plain_types, {"upper"}, {1}},
    };
}

} // namespace graft::provider
