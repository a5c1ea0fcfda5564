#include "kernels/quantization/quantization.hpp"

#include <bit>

#include "graph/shapes.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

using term_t = program_builder_t::term_t;

/// Null if the op has no such list, or if it is the zero points and all of them are zero.
template <class T>
const std::vector<T> *list_of(const op_t &op, attr_t name) {
    if (!op.has(name)) return nullptr;
    const auto &list = op.get<std::vector<T>>(name);
    const bool has_no_effect =
        name == attr_t::zps && std::ranges::count(list, 0) == std::ssize(list);
    return has_no_effect ? nullptr : &list;
}

/// The scales or the zero points: the op's input of that number if it has one, or else the literal
/// that holds its attribute.
template <class T>
std::optional<tensor_t> parameter(const context_t &context, int node, size_t input, attr_t name) {
    if (context.graph.nodes[node].inputs.size() > input) return context.input(node, input);
    const std::vector<T> *list = list_of<T>(context.op(node), name);
    for (const literal_t &literal : context.literals)
        if (list != nullptr && literal.data.get() == list->data())
            return context.tensors[literal.buffer];
    return std::nullopt;
}

term_t load_zero_points(program_builder_t &builder, const tensor_t &tensor) {
    const term_t term = builder.load(tensor);
    return tensor.type == dnnl_s32 ? builder.apply("from_s32", {term}) : term;
}

} // namespace

void add_quantization_literals(context_t &context) {
    // Zero points are s64, of which the low halves are read.
    static_assert(std::endian::native == std::endian::little);
    for (const node_t &node : context.graph.nodes) {
        const auto add = [&]<class T>(const std::vector<T> *list, data_type_t type) {
            if (list == nullptr) return;
            const int buffer = context.temporary(type, {std::ssize(*list)}).buffer;
            const int64_t stride = std::is_same_v<T, int64_t> ? 2 : 1;
            context.tensors[buffer].strides = {stride};
            context.literals.push_back({buffer, {node.op, list->data()}});
        };
        add(list_of<float>(*node.op, attr_t::scales), dnnl_f32);
        add(list_of<int64_t>(*node.op, attr_t::zps), dnnl_s32);
    }
}

quantization_t quantization_of(const context_t &context, int node) {
    const dims_t &data = context.input(node, 0).dims;
    const dims_t grid = quantization_grid(data, quantization_group(context.op(node), data));
    quantization_t quantization{parameter<float>(context, node, 1, attr_t::scales).value(),
                                parameter<int64_t>(context, node, 2, attr_t::zps)};
    quantization.rearrange([&](const tensor_t &tensor) {
        return tensor.reshaped(tensor.size() == 1 ? dims_t(data.size(), 1) : grid).value();
    });
    return quantization;
}

weight_source_t trace_weights(const graph_t &graph, const indices_t &nodes, int product) {
    weight_source_t source{.value = graph.nodes[product].inputs[1]};
    while (contains(nodes, graph.values[source.value].producer)) {
        const int maker = graph.values[source.value].producer;
        source.ops.insert(source.ops.begin(), maker);
        source.value = graph.nodes[maker].inputs[0];
    }
    return source;
}

void convert_s32(std::span<float> zero_points) {
    for (float &value : zero_points)
        value = static_cast<float>(std::bit_cast<int32_t>(value));
}

term_t dequantize(program_builder_t &builder, term_t codes, const quantization_t &quantization) {
    term_t centred = codes;
    if (quantization.zero_points) {
        const term_t zero_points = load_zero_points(builder, *quantization.zero_points);
        centred = builder.apply("subtract", {codes, zero_points});
    }
    return builder.apply("multiply", {centred, builder.load(quantization.scales)});
}

term_t quantize(program_builder_t &builder, term_t values, const quantization_t &quantization,
                data_type_t type) {
    term_t unrounded = builder.apply("divide", {values, builder.load(quantization.scales)});
    if (quantization.zero_points) {
        const term_t zero_points = load_zero_points(builder, *quantization.zero_points);
        unrounded = builder.apply("add", {unrounded, zero_points});
    }
    // The codes are s8 or u8.
    const float lowest = type == dnnl_s8 ? -128 : 0;
    const float highest = lowest + 255;
    const term_t clamped = builder.apply("clamp", {unrounded}, lowest, highest);
    return builder.apply("round", {clamped});
}

refusal_t lower_grouped_dequantize(context_t &context, const match_t &match,
                                   kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const dims_t &data = context.input(node, 0).dims;
    const dims_t group = quantization_group(context.op(node), data);
    if (2 * data.size() > dims_t::static_capacity) return "the rank is above 8";
    // With each axis split into its groups and the places within one, the parameters broadcast.
    const auto split = [&](const tensor_t &tensor) {
        dims_t shape;
        for (size_t axis = 0; axis < data.size(); ++axis) {
            const int64_t within = tensor.dims[axis] == data[axis] ? group[axis] : 1;
            shape.insert(shape.end(), {tensor.dims[axis] / within, within});
        }
        return tensor.reshaped(shape).value();
    };
    quantization_t quantization = quantization_of(context, node);
    quantization.rearrange(split);
    program_builder_t builder(context.machine);
    const term_t codes = builder.load(split(context.input(node, 0)));
    const term_t values = dequantize(builder, codes, quantization);
    builder.store(values, split(context.output(node)));
    return emit<rows_kernel_t>(context, kernels, "dequantize", builder);
}

} // namespace graft
