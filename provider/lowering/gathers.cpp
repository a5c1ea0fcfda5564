// Elements that indices pick.
#include "base/failure.hpp"
#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

/// Looking the offsets up checks the indices, and lets them count from the end.
term_t offsets_along(builder_t &b, const tensor_t &tensor, int64_t axis, term_t indices) {
    return b.gather(b.sequence(tensor.dims[axis], tensor.strides[axis]), indices);
}

term_t gather(const call_t &call) {
    return call.b.gather(call[0], call[1], call.integer("axis", 0));
}

term_t gather_elements(const call_t &call) {
    builder_t &b = call.b;
    const term_t x = call[0];
    const term_t indices = call[1];
    const int64_t chosen = call.resolve(call.integer("axis", 0), x->rank());
    require(indices->rank() == x->rank(), "its indices differ in rank from ", to_text(x->dims));

    term_t offsets = offsets_along(b, *x, chosen, indices);
    for (int64_t axis = 0; axis < x->rank(); ++axis) {
        if (axis == chosen) continue;
        require(indices->dims[axis] <= x->dims[axis], "its indices ", to_text(indices->dims),
                " are larger than ", to_text(x->dims));
        dims_t dims(x->rank() - axis, 1);
        dims[0] = indices->dims[axis];
        offsets = b.op(ops::Add, {offsets, b.reshape(b.sequence(dims[0], x->strides[axis]), dims)});
    }
    return b.gather(b.reshape(x, {x->size()}), offsets);
}

/// The last axis of the indices runs over the first axes of the data, which become one.
term_t gather_by_tuples(const call_t &call) {
    builder_t &b = call.b;
    const term_t x = call[0];
    const term_t tuples = call[1];
    require(tuples->rank() > 0 && tuples->dim(-1) > 0 && tuples->dim(-1) <= x->rank(),
            "its indices ", to_text(tuples->dims), " do not fit ", to_text(x->dims));
    const auto first_kept = x->dims.begin() + tuples->dim(-1);
    const dims_t indexed(x->dims.begin(), first_kept);
    const tensor_t grid{.dims = indexed, .strides = dense_strides(indexed)};

    term_t rows = nullptr;
    for (int64_t axis = 0; axis < grid.rank(); ++axis) {
        const term_t indices = b.slice(tuples, tuples->rank() - 1, axis, axis + 1);
        const term_t offsets = offsets_along(b, grid, axis, indices);
        rows = rows == nullptr ? offsets : b.op(ops::Add, {rows, offsets});
    }
    dims_t merged = {grid.size()};
    merged.insert(merged.end(), first_kept, x->dims.end());
    return b.gather(b.reshape(x, merged),
                    b.reshape(rows, {tuples->dims.begin(), tuples->dims.end() - 1}));
}

refusal_t why_not_by_tuples(const node_view_t &node) {
    return node.integer("batch_dims", 0) == 0 ? nullptr : "it has batch axes";
}

} // namespace

lowerings_t gather_lowerings() {
    return {
        {"Gather", gather, movable_types, {"axis"}},
        {"GatherElements", gather_elements, plain_types, {"axis"}},
        {.op = "GatherND",
         .lower = gather_by_tuples,
         .types = plain_types,
         .attributes = {"batch_dims"},
         .why_not = why_not_by_tuples},
    };
}

} // namespace graft::provider
