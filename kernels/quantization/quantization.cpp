#include "kernels/quantization/quantization.hpp"

#include <bit>
#include <cmath>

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

operand_origin_t trace(const graph_t &graph, const indices_t &nodes, int operand) {
    operand_origin_t origin{.value = operand};
    while (contains(nodes, graph.values[origin.value].producer)) {
        const int maker = graph.values[origin.value].producer;
        origin.ops.insert(origin.ops.begin(), maker);
        origin.value = graph.nodes[maker].inputs[0];
    }
    return origin;
}

bool are_bytes(const context_t &context, const operand_origin_t &operand) {
    const tensor_t &codes = context.tensors[operand.value];
    return operand.is_quantized() && bits_of(codes.type) == 8 && !codes.empty();
}

struct bounds_t {
    double low;
    double high;
};

bounds_t bounds_of(data_type_t type) {
    if (is_float(type) || bits_of(type) > 8) return {-HUGE_VAL, HUGE_VAL};
    const double count = 1 << bits_of(type);
    const double low = type == dnnl_s8 || type == dnnl_s4 ? -count / 2 : 0;
    return {low, low + count - 1};
}

/// The largest magnitude that code - zero point can have in a dequantize op.
double reach_of(const context_t &context, int node) {
    bounds_t zero_points = {0, 0};
    // Zero points that are an input are unknown until execute, so only their type bounds them.
    if (context.graph.nodes[node].inputs.size() > 2) {
        zero_points = bounds_of(context.input(node, 2).type);
    } else if (const auto *list = list_of<int64_t>(context.op(node), attr_t::zps)) {
        const auto [low, high] = std::ranges::minmax(*list);
        zero_points = {static_cast<double>(low), static_cast<double>(high)};
    }
    const bounds_t codes = bounds_of(context.input(node, 0).type);
    return std::max(codes.high - zero_points.low, zero_points.high - codes.low);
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

operand_origin_t trace_source(const graph_t &graph, const indices_t &nodes, int product) {
    return trace(graph, nodes, graph.nodes[product].inputs[0]);
}

operand_origin_t trace_weights(const graph_t &graph, const indices_t &nodes, int product) {
    return trace(graph, nodes, graph.nodes[product].inputs[1]);
}

bool has_plain_codes(const context_t &context, const operand_origin_t &source) {
    if (!are_bytes(context, source)) return false;
    const quantization_t quantization = quantization_of(context, source.dequantizer());
    constexpr double range_of_bytes = 255;
    return quantization.scales.size() == 1 &&
           (!quantization.zero_points || quantization.zero_points->size() == 1) &&
           reach_of(context, source.dequantizer()) <= range_of_bytes;
}

bool has_exact_sums(const context_t &context, const operand_origin_t &source,
                    const operand_origin_t &weights, int64_t depth) {
    if (!has_plain_codes(context, source) || !are_bytes(context, weights)) return false;
    const double largest_term =
        reach_of(context, source.dequantizer()) * reach_of(context, weights.dequantizer());
    return largest_term * static_cast<double>(depth) <= INT32_MAX;
}

void load_vector(const frame_t &frame, const tensor_t &vector, range_t part, float *to) {
    const int64_t stride = vector.size() == 1 ? 0 : vector.stride(0);
    const int64_t first_bit = part.begin * stride * bits_of(vector.type);
    const simd::converter_t converter = simd::converter_for(vector.type);
    converter.load({.data = frame.at(vector) + first_bit / 8,
                    .row_stride = 0,
                    .col_stride = stride,
                    .floats = to,
                    .floats_stride = 0,
                    .rows = 1,
                    .cols = part.size,
                    .starts_mid_byte = first_bit % 8 != 0});
    // The converter carries s32 bit for bit.
    if (vector.type == dnnl_s32) convert_s32({to, static_cast<size_t>(part.size)});
}

simd::tensor_scale_t load_tensor_scale(const frame_t &frame, const quantization_t &quantization) {
    simd::tensor_scale_t loaded;
    load_vector(frame, quantization.scales, {0, 1}, &loaded.scale);
    if (quantization.zero_points)
        load_vector(frame, *quantization.zero_points, {0, 1}, &loaded.zero_point);
    return loaded;
}

bool all_begin_on_bytes(const tensor_t &tensor) {
    return std::ranges::all_of(tensor.broadcast_to(tensor.dims).strides, [&](int64_t stride) {
        return stride * bits_of(tensor.type) % 8 == 0;
    });
}

void convert_s32(std::span<float> zero_points) {
    for (float &value : zero_points)
        value = static_cast<float>(std::bit_cast<int32_t>(value));
}

term_t dequantize(program_builder_t &builder, term_t codes, const quantization_t &quantization) {
    const term_t scales = builder.load(quantization.scales);
    if (!quantization.zero_points) return builder.apply("multiply", {codes, scales});
    const term_t zero_points = load_zero_points(builder, *quantization.zero_points);
    return builder.apply("dequantize", {codes, zero_points, scales});
}

term_t quantize(program_builder_t &builder, term_t values, const quantization_t &quantization,
                data_type_t type, bool is_only_stored) {
    const term_t steps = builder.apply("divide", {values, builder.load(quantization.scales)});
    // The codes are s8 or u8.
    const float lowest = type == dnnl_s8 ? -128 : 0;
    const float highest = lowest + 255;
    if (!quantization.zero_points)
        return is_only_stored ? steps : builder.apply("nearest_code", {steps}, lowest, highest);
    const term_t zero_points = load_zero_points(builder, *quantization.zero_points);
    return builder.apply(is_only_stored ? "add" : "nearest_code_of_sum", {steps, zero_points},
                         lowest, highest);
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
