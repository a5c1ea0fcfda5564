// Reductions, softmaxes and norms.
#include "provider/lowering/rows.hpp"

#include <cmath>

#include "base/failure.hpp"
#include "provider/lowering/idioms.hpp"
#include "provider/lowering/table.hpp"

namespace graft::provider {
namespace {

constexpr float usual_epsilon = 1e-5F;

/// What a reduction of no elements gives in ONNX Runtime.
double result_of_nothing(kind_t kind) {
    if (kind == ops::ReduceMax) return -HUGE_VAL;
    if (kind == ops::ReduceMin) return HUGE_VAL;
    return kind == ops::ReduceProd ? 1 : 0;
}

/// With all axes from `first` on as one.
term_t merged_from(builder_t &b, term_t x, int64_t first) {
    dims_t dims(x->dims.begin(), x->dims.begin() + first);
    dims.push_back(product({x->dims.begin() + first, x->dims.end()}));
    return b.reshape(x, dims);
}

template <kind_t Kind>
term_t reduction(const call_t &call) {
    integers_t axes = call.integers(1, "axes");
    for (int64_t &axis : axes)
        axis = call.resolve(axis, call[0]->rank());
    if (axes.empty() && !call.flag("noop_with_empty_axes"))
        axes = list_of(identity_order(call[0]->rank()));
    return reduce(call.b, Kind, call[0], axes, call.flag("keepdims", true));
}

template <kind_t Kind>
lowering_t reduction_row(std::string_view op) {
    return {op, reduction<Kind>, float_types, {"axes", "keepdims", "noop_with_empty_axes"}, {1}};
}

template <kind_t Kind>
term_t softmax(const call_t &call) {
    // Before this opset it runs over all axes from the given one on.
    constexpr int one_axis_opset = 13;
    const bool merges = call.version() < one_axis_opset;
    const int64_t axis = call.resolve(call.integer("axis", merges ? 1 : -1), call[0]->rank());
    const term_t rows = merges ? merged_from(call.b, call[0], axis) : call[0];
    return call.b.reshape(call.b.op(Kind, {rows}, {{attr_t::axis, axis}}), call[0]->dims);
}

template <kind_t Kind>
term_t norm_over_rows(const call_t &call) {
    const term_t result =
        normalize(call.b, call[0],
                  {.kind = Kind,
                   .gamma = call[1],
                   .beta = call[2],
                   .epsilon = call.number("epsilon", usual_epsilon),
                   .first_axis = call.resolve(call.integer("axis", -1), call[0]->rank())});
    return call.b.cast(result, widened(call.output(0).type));
}

template <kind_t Kind>
lowering_t norm_row(std::string_view op) {
    // Graft's statistics are in f32 or wider, whatever `stash_type` asks for.
    return {.op = op,
            .lower = norm_over_rows<Kind>,
            .attributes = {"axis", "epsilon", "stash_type"},
            .why_not = why_not_one_output};
}

/// A vector is a batch of one channel.
term_t batch_norm(const call_t &call) {
    terms_t operands = call.operands();
    if (call[0]->rank() == 1) operands[0] = call.b.reshape(call[0], {call[0]->size(), 1});
    const term_t result = call.b.op(ops::BatchNormInference, operands,
                                    {{attr_t::epsilon, call.number("epsilon", usual_epsilon)},
                                     {attr_t::data_format, std::string("NCX")}});
    return call.b.reshape(result, call[0]->dims);
}

refusal_t why_not_batch_norm(const node_view_t &node) {
    if (node.flag("training_mode") || node.node().outputs.size() > 1) return "it is for training";
    return node.flag("spatial", true) ? nullptr : "its statistics are not by channel";
}

term_t group_norm(const call_t &call) {
    require(call[0]->rank() >= 2, "its input ", to_text(call[0]->dims), " has no channels");
    const dims_t &dims = call[0]->dims;
    constexpr int64_t most_axes = 5;
    const bool is_image = call[0]->rank() >= 3 && call[0]->rank() <= most_axes;
    const term_t image = is_image ? call[0] : merged_from(call.b, call[0], 2);
    const term_t result = call.b.op(ops::GroupNorm, {image, call[1], call[2]},
                                    {{attr_t::groups, call.integer("num_groups", dims[1])},
                                     {attr_t::epsilon, call.number("epsilon", usual_epsilon)},
                                     {attr_t::keep_stats, false},
                                     {attr_t::data_format, std::string("NCX")}});
    return call.b.reshape(result, dims);
}

refusal_t why_not_group_norm(const node_view_t &node) {
    constexpr int by_channel_opset = 21;
    return node.version() < by_channel_opset ? "its scales are by group" : nullptr;
}

} // namespace

term_t reduce(builder_t &b, kind_t kind, term_t x, const integers_t &axes, bool keeps_axes) {
    if (axes.empty())
        return kind == ops::ReduceL1 || kind == ops::ReduceL2 ? b.op(ops::Abs, {x}) : x;
    const term_t result = b.op(kind, {x}, {{attr_t::axes, axes}, {attr_t::keep_dims, keeps_axes}});
    return x->empty() && !result->empty() ? b.filled(result_of_nothing(kind), x->type, result->dims)
                                          : result;
}

term_t normalize(builder_t &b, term_t x, const norm_t &norm) {
    attributes_t attributes = {{attr_t::epsilon, norm.epsilon}};
    if (norm.kind == ops::LayerNorm)
        attributes.insert({{attr_t::use_affine, false}, {attr_t::keep_stats, false}});
    const term_t rows = merged_from(b, x, norm.first_axis);
    term_t result = b.reshape(b.op(norm.kind, {rows}, std::move(attributes)), x->dims);
    if (norm.gamma != nullptr) result = recognised(b, b.op(ops::Multiply, {result, norm.gamma}));
    if (norm.beta != nullptr) result = recognised(b, b.op(ops::Add, {result, norm.beta}));
    require(result->dims == x->dims, "its scale or bias is larger than ", to_text(x->dims));
    return result;
}

lowerings_t row_lowerings() {
    return {
        reduction_row<ops::ReduceL1>("ReduceL1"),
        reduction_row<ops::ReduceL2>("ReduceL2"),
        reduction_row<ops::ReduceMax>("ReduceMax"),
        reduction_row<ops::ReduceMean>("ReduceMean"),
        reduction_row<ops::ReduceMin>("ReduceMin"),
        reduction_row<ops::ReduceProd>("ReduceProd"),
        reduction_row<ops::ReduceSum>("ReduceSum"),
        {"Softmax", softmax<ops::SoftMax>, float_types, {"axis"}},
        {"LogSoftmax", softmax<ops::LogSoftmax>, float_types, {"axis"}},
        norm_row<ops::LayerNorm>("LayerNormalization"),
        norm_row<ops::RMSNorm>("RMSNormalization"),
        norm_row<ops::RMSNorm>("SimplifiedLayerNormalization"),
        {.op = "BatchNormalization",
         .lower = batch_norm,
         .attributes = {"epsilon", "momentum", "training_mode", "spatial"},
         .why_not = why_not_batch_norm},
        {"InstanceNormalization", group_norm, float_types, {"epsilon"}},
        {.op = "GroupNormalization",
         .lower = group_norm,
         .attributes = {"epsilon", "num_groups", "stash_type"},
         .why_not = why_not_group_norm},
    };
}

} // namespace graft::provider
