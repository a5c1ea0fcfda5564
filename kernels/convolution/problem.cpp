#include "kernels/convolution/problem.hpp"

#include "graph/op_classes.hpp"
#include "kernels/rows/region.hpp"

namespace graft {
namespace {

tensor_t as_vector(const tensor_t &tensor) {
    return tensor.reshaped({tensor.size()}).value();
}

/// A ConvTranspose has all inputs and one group's outputs. This makes its weights
/// [taps..., inputs of a group, groups, outputs of a group].
tensor_t with_groups_among_outputs(const tensor_t &weights, int64_t groups) {
    const int64_t inputs_axis = weights.rank() - 2;
    dims_t order = identity_order(weights.rank() + 1);
    std::swap(order[inputs_axis], order[inputs_axis + 1]);
    return weights.with_axis_split(inputs_axis, groups).transposed(order);
}

/// Fills in the filter's weights and groups, and their quantization if they have one.
refusal_t describe_weights(const context_t &context, const indices_t &nodes, int node,
                           convolution_t &convolution) {
    filter_t &filter = convolution.filter;
    const operand_origin_t source = trace_weights(context.graph, nodes, node);
    const tensor_t &given = context.tensors[source.value];
    if (given.empty() || convolution.source.empty())
        return "an input is empty and the result is not";
    const dims_t order = outputs_last(context.op(node), given.rank());
    filter.groups = context.op(node).get<int64_t>(attr_t::groups);
    tensor_t weights = given.transposed(order);
    if (convolution.is_transposed) weights = with_groups_among_outputs(weights, filter.groups);
    const auto by_tap = weights.reshaped(convolution.filter_shape(weights.size()));
    // Weights that no such strides describe keep their axes, and are copied by the lowering.
    filter.weights = by_tap.value_or(weights);
    if (!source.is_quantized()) return nullptr;

    // The packer applies one scale and one zero point to each output channel.
    bool by_channel = by_tap.has_value();
    filter.quantization = quantization_of(context, source.dequantizer());
    filter.quantization->rearrange([&](const tensor_t &tensor) {
        const bool is_scalar = tensor.size() == 1;
        by_channel &= is_scalar || (tensor.size() == weights.dim(-1) &&
                                    tensor.dim(order.back()) == tensor.size());
        return by_channel ? as_vector(tensor) : tensor;
    });
    if (context.op(source.dequantizer()).kind == kind_t::Dequantize)
        filter.static_dequantizer = context.graph.nodes[source.dequantizer()].op;
    return by_channel ? nullptr : "the weights are not quantized by output channel";
}

/// The ops that depend on the convolution, short of the next one, and those that dequantize their
/// other operands.
indices_t followers_of(const graph_t &graph, const indices_t &nodes, int convolution) {
    indices_t followers;
    const auto is_reached = [&](int value) {
        return graph.values[value].producer == convolution ||
               contains(followers, graph.values[value].producer);
    };
    for (const int node : nodes) {
        const indices_t &inputs = graph.nodes[node].inputs;
        if (graph.nodes[node].kind() == kind_t::Convolution ||
            std::ranges::none_of(inputs, is_reached))
            continue;
        for (const int input : inputs) {
            const int maker = graph.values[input].producer;
            if (contains(nodes, maker) && ops::dequantizers.has(graph.nodes[maker].kind()))
                add_once(followers, maker);
        }
        followers.push_back(node);
    }
    return followers;
}

/// Moves a BiasAdd and a BatchNormInference from the head of the epilogue into the filter.
void fold_channel_ops(const context_t &context, int node, convolution_t &convolution) {
    filter_t &filter = convolution.filter;
    const auto next_is = [&](kind_t kind) {
        if (convolution.epilogue.empty()) return false;
        const node_t &next = context.graph.nodes[convolution.epilogue.front()];
        const value_t &sum = context.graph.values[convolution.sum];
        return next.kind() == kind && next.inputs[0] == convolution.sum && sum.has_one_reader() &&
               next.op->get<std::string>(attr_t::data_format) ==
                   context.op(node).get<std::string>(attr_t::data_format);
    };
    const auto next_input = [&](size_t index) {
        return context.input(convolution.epilogue.front(), index);
    };
    const auto pop_next = [&] {
        convolution.sum = context.graph.nodes[convolution.epilogue.front()].outputs[0];
        convolution.epilogue.erase(convolution.epilogue.begin());
    };

    if (context.graph.nodes[node].inputs.size() > 2) {
        filter.bias = as_vector(context.input(node, 2));
    } else if (next_is(kind_t::BiasAdd) && next_input(1).rank() == 1) {
        filter.bias = next_input(1);
        pop_next();
    }

    if (!next_is(kind_t::BatchNormInference)) return;
    const tensor_t gamma = next_input(1);
    const tensor_t beta = next_input(2);
    const tensor_t mean = next_input(3);
    const tensor_t variance = next_input(4);
    // Folding statistics that vary would cost constant weights their place in the cache.
    const bool has_constant_factors = gamma.constant && variance.constant;
    if (filter.is_constant() && !has_constant_factors) return;
    const op_t &norm = context.op(convolution.epilogue.front());
    filter.norm = {.gamma = as_vector(gamma),
                   .beta = as_vector(beta),
                   .mean = as_vector(mean),
                   .variance = as_vector(variance),
                   .epsilon = norm.get<float>(attr_t::epsilon)};
    pop_next();
}

} // namespace

refusal_t describe_convolution(const context_t &context, const indices_t &nodes, int node,
                               convolution_t &convolution) {
    const tensor_t &source = context.input(node, 0);
    convolution.is_transposed = context.op(node).kind == kind_t::ConvTranspose;
    const auto window_for = convolution.is_transposed ? &window_of_transposed : &window_of;
    convolution.window = window_for(context.op(node), source.dims, context.input(node, 1).dims);
    convolution.order = channels_last(context.op(node), source.rank());
    convolution.source = source.transposed(convolution.order);
    convolution.sum = context.graph.nodes[node].outputs[0];
    convolution.epilogue = followers_of(context.graph, nodes, node);
    if (const refusal_t refusal = describe_weights(context, nodes, node, convolution))
        return refusal;
    fold_channel_ops(context, node, convolution);
    return nullptr;
}

refusal_t add_epilogue(const context_t &context, const convolution_t &convolution,
                       program_builder_t &builder, program_builder_t::term_t sum) {
    return add_followers(context, builder, convolution.sum, sum, span_of(convolution.epilogue));
}

} // namespace graft
