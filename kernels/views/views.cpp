#include "kernels/views/views.hpp"

#include "graph/movement.hpp"
#include "graph/op_classes.hpp"
#include "kernels/rows/rows_kernel.hpp"
#include "kernels/views/layout.hpp"

namespace graft {
namespace {

/// The API lets a lone reshape or transpose have one buffer for its source and its result. Only
/// execute can tell, and then the data takes a detour through a temporary.
class aliasing_copy_t final : public kernel_base_t {
public:
    aliasing_copy_t(tensor_t from, tensor_t to, tensor_t detour)
        : from_(std::move(from)), to_(std::move(to)), detour_(std::move(detour)) {}

    const char *name() const override { return "copy"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        for (const refusal_t refusal : {emit_copy(context, straight_, from_, to_),
                                        emit_copy(context, roundabout_, from_, detour_),
                                        emit_copy(context, roundabout_, detour_, to_)})
            if (refusal) return refusal;
        for (const step_t &step : straight_[0]->steps())
            will_run(step.name, step.loop);
        will_read(from_);
        will_write(detour_);
        will_write(to_);
        for (const kernel_list_t *copies : {&straight_, &roundabout_})
            for (const auto &copy : *copies)
                will_host(*copy);
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        const bool aliased = call.frame().at(from_) == call.frame().at(to_);
        for (const auto &copy : aliased ? roundabout_ : straight_)
            copy->execute(call);
    }

    tensor_t from_;
    tensor_t to_;
    tensor_t detour_;          ///< The temporary.
    kernel_list_t straight_;   ///< The copy between different buffers.
    kernel_list_t roundabout_; ///< The copies into the temporary and out of it.
};

refusal_t copy_view(context_t &context, kernel_list_t &kernels, const tensor_t &from,
                    const tensor_t &to) {
    if (context.graph.node_count() > 1 || from.same_layout(to))
        return emit_copy(context, kernels, from, to);
    return emit<aliasing_copy_t>(context, kernels, from, to, context.temporary(to.type, to.dims));
}

/// Writes the pad value around the source's block: along each axis in turn, the slab before it and
/// the slab after it.
refusal_t fill_padding(context_t &context, int node, kernel_list_t &kernels) {
    const std::shared_ptr<const op_t> &op = context.graph.nodes[node].op;
    const tensor_t value = context.temporary(dnnl_f32, {});
    context.literals.push_back({value.buffer, {op, &op->get<float>(extra_attr::value)}});

    // The result, narrowed to the source's block along the axes that are done.
    tensor_t rest = context.output(node);
    for (int64_t axis = 0; axis < rest.rank(); ++axis) {
        const int64_t inner = context.input(node, 0).dims[axis];
        tensor_t before = rest;
        before.dims[axis] = op->get<integers_t>(attr_t::pads_begin)[axis];
        rest.offset += before.dims[axis] * rest.strides[axis];
        rest.dims[axis] = inner;
        tensor_t after = rest;
        after.dims[axis] = op->get<integers_t>(attr_t::pads_end)[axis];
        after.offset += inner * rest.strides[axis];

        for (const tensor_t &slab : {before, after})
            if (const refusal_t refusal = emit_copy(context, kernels, value, slab)) return refusal;
    }
    return nullptr;
}

refusal_t lower_assembly(context_t &context, int node, kernel_list_t &kernels) {
    const auto blocks = blocks_of_result(context, node);
    for (size_t i = 0; i < blocks.size(); ++i)
        if (const refusal_t refusal =
                emit_copy(context, kernels, context.input(node, i), blocks[i]))
            return refusal;
    return context.op(node).kind == ops::Pad ? fill_padding(context, node, kernels) : nullptr;
}

refusal_t lower_partial_view(const context_t &context, int node, kernel_list_t &kernels) {
    for (size_t i = 0; i < context.graph.nodes[node].outputs.size(); ++i) {
        const tensor_t view = partial_view(context.op(node), context.input(node, 0), i);
        if (const refusal_t refusal = emit_copy(context, kernels, view, context.output(node, i)))
            return refusal;
    }
    return nullptr;
}

} // namespace

refusal_t lower_view(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    if (ops::assemblies.has(context.op(node).kind)) return lower_assembly(context, node, kernels);
    if (ops::partial_views.has(context.op(node).kind))
        return lower_partial_view(context, node, kernels);

    // Copies, since a new temporary moves the context's tensors.
    const tensor_t from = context.input(node, 0);
    const tensor_t to = context.output(node);
    if (const auto view = view_of_input(context, node, from))
        return copy_view(context, kernels, *view, to);
    if (const auto view = view_of_result(context, node, to))
        return copy_view(context, kernels, from, *view);
    // Neither side is a view of the other, so the data goes through a dense temporary.
    const tensor_t dense = context.temporary(to.type, from.dims);
    if (const refusal_t refusal = emit_copy(context, kernels, from, dense)) return refusal;
    const std::optional<tensor_t> view = view_of_input(context, node, dense);
    return view ? emit_copy(context, kernels, *view, to) : "a dense tensor has no such view";
}

} // namespace graft
