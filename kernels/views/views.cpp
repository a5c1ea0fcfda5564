#include "kernels/views/views.hpp"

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
        will_read(from_);
        will_write(detour_);
        will_write(to_);
        reserve_scratch(std::max({straight_[0]->scratch_bytes(), roundabout_[0]->scratch_bytes(),
                                  roundabout_[1]->scratch_bytes()}));
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        const bool aliased = call.frame().at(from_) == call.frame().at(to_);
        for (const auto &copy : aliased ? roundabout_ : straight_)
            copy->execute(call);
    }

    tensor_t from_, to_, detour_;
    kernel_list_t straight_, roundabout_;
};

refusal_t copy_view(context_t &context, kernel_list_t &kernels, const tensor_t &from,
                    const tensor_t &to) {
    if (context.graph.node_count() > 1 || from.same_layout(to))
        return emit_copy(context, kernels, from, to);
    return emit<aliasing_copy_t>(context, kernels, from, to, context.temporary(to.type, to.dims));
}

} // namespace

refusal_t lower_view(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    if (context.op(node).kind == kind_t::Concat) {
        for (size_t i = 0; const tensor_t &slice : concat_slices(context, node))
            if (const refusal_t refusal =
                    emit_copy(context, kernels, context.input(node, i++), slice))
                return refusal;
        return nullptr;
    }

    // Copies, since a new temporary moves the context's tensors.
    const tensor_t from = context.input(node, 0), to = context.output(node);
    if (const auto view = view_of_input(context, node, from))
        return copy_view(context, kernels, *view, to);
    if (const auto view = view_of_result(context, node, to))
        return copy_view(context, kernels, from, *view);
    const tensor_t dense = context.temporary(to.type, from.dims);
    if (const refusal_t refusal = emit_copy(context, kernels, from, dense)) return refusal;
    const std::optional<tensor_t> view = view_of_input(context, node, dense);
    return view ? emit_copy(context, kernels, *view, to) : "a dense tensor has no such view";
}

} // namespace graft
