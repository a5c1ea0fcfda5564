#include "kernels/rows/region.hpp"

#include <cmath>

#include "base/failure.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/quantization/quantization.hpp"

namespace graft {
namespace {

using term_t = region_t::term_t;

/// Gives a tensor whose last axis was reduced away one column, so that its rows line up again.
tensor_t with_columns(const tensor_t &tensor, bool lacks_columns) {
    return lacks_columns ? tensor.unsqueezed(tensor.rank()) : tensor;
}

/// Small whole exponents become products, which are ten times faster than the general case.
term_t power(program_builder_t &builder, term_t x, float exponent) {
    constexpr float largest_by_products = 8;
    const float magnitude = std::abs(exponent);
    if (magnitude < 1 || magnitude > largest_by_products || magnitude != std::floor(magnitude))
        return builder.apply("pow", {x}, exponent);
    if (exponent < 0) return power(builder, builder.apply("reciprocal", {x}), magnitude);
    if (exponent == 1) return x;
    if (static_cast<int>(exponent) % 2 == 1)
        return builder.apply("multiply", {power(builder, x, exponent - 1), x});
    const term_t root = power(builder, x, exponent / 2);
    return builder.apply("multiply", {root, root});
}

/// The lanes of a row program are f32, or the bits of an s32 where an operation is made for those.
bool fits_lanes(const op_t &op, data_type_t source, data_type_t result) {
    if (source == dnnl_s64 || result == dnnl_s64) return false;
    if (op.kind == kind_t::TypeCast) return is_float(source) && is_float(result);
    return source != dnnl_s32 ||
           simd::find_operation(text(find_definition(op.kind)->function.name, "_s32")) != nullptr;
}

/// `source` and `result` are the types of the op's first input and first output.
term_t translate(program_builder_t &builder, const op_t &op, data_type_t source, data_type_t result,
                 const std::array<term_t, 5> &inputs) {
    const auto [x, y, z, mean, variance] = inputs;
    const auto square = [&](term_t term) { return builder.apply("multiply", {term, term}); };

    // These are several operations, or choose among some.
    switch (op.kind) {
    case kind_t::Square: return square(x);
    case kind_t::SquaredDifference: return square(builder.apply("subtract", {x, y}));
    case kind_t::Pow: return power(builder, x, op.get<float>(attr_t::beta));
    case kind_t::GELU: return builder.apply(op.get<std::string>(attr_t::mode), {x});
    case kind_t::SoftMax:
        return builder.apply("softmax", {x},
                             op.get<std::string>(attr_t::mode) == "inf_as_zero" ? 1 : 0);
    case kind_t::TypeCast:
        if (result == dnnl_f32) return x;
        return builder.apply(result == dnnl_bf16 ? "round_to_bf16" : "round_to_f16", {x});
    case kind_t::BatchNormInference: {
        const term_t inverse_spread =
            builder.apply("inverse_root", {variance}, op.get<float>(attr_t::epsilon));
        const term_t scale = builder.apply("multiply", {y, inverse_spread});
        return builder.apply("multiply_add", {builder.apply("subtract", {x, mean}), scale, z});
    }
    default: break;
    }

    // All others are the one that their row names.
    const vector_function_t &function = find_definition(op.kind)->function;
    if (source == dnnl_s32) return builder.apply(text(function.name, "_s32"), {x, y});
    const auto parameter = [&](attr_t name) {
        return name == attr_t::undef ? 0 : op.get<float>(name);
    };
    return builder.apply(function.name, {x, y, z}, parameter(function.a), parameter(function.b));
}

} // namespace

const region_t::known_t *region_t::find(int value) const {
    const auto found = std::ranges::find(known_, value, &known_t::value);
    return found == known_.end() ? nullptr : &*found;
}

void region_t::define(int value, term_t term, bool lacks_columns) {
    known_.push_back({value, term, lacks_columns});
}

refusal_t region_t::add(int node_index) {
    const node_t &node = context_.graph.nodes[node_index];
    const op_t &op = *node.op;
    const tensor_t &source = context_.input(node_index, 0);
    const tensor_t &result = context_.output(node_index);

    if (ops::along_rows.has(op.kind) && !runs_along_last_axis(op, source.rank()))
        return "it does not run along the last axis alone";

    // Whether the inputs that the region computes lack their columns. They have to agree.
    std::optional<bool> inherited;
    for (const int input : node.inputs) {
        const known_t *known = find(input);
        if (known == nullptr) continue;
        if (inherited && *inherited != known->lacks_columns)
            return "an op mixes reduced rows with whole ones";
        inherited = known->lacks_columns;
    }
    const bool lacks_columns = inherited.value_or(false);
    if (lacks_columns && ops::along_rows.has(op.kind)) return "a second axis is reduced";

    if (kinds_t{ops::quantizers, ops::dequantizers}.has(op.kind))
        return add_quantization(node_index, lacks_columns);
    if (op.kind == kind_t::GenIndex) {
        const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), source.rank());
        define(node.outputs[0], builder_.index(with_columns(source, lacks_columns).dims, axis),
               lacks_columns);
        return nullptr;
    }

    if (!fits_lanes(op, source.type, result.type))
        return "an op works on integers that f32 lanes cannot hold";

    std::array<term_t, 5> inputs;
    inputs.fill(program_builder_t::no_term);
    const bool skips_affine = op.kind == kind_t::LayerNorm && !op.get<bool>(attr_t::use_affine);
    const size_t used_inputs = skips_affine ? 1 : node.inputs.size();
    for (size_t i = 0; i < used_inputs; ++i) {
        const tensor_t &given = context_.input(node_index, i);
        const bool is_per_channel = i >= 1 && kinds_t{ops::per_channel, ops::norms}.has(op.kind);
        const tensor_t operand = is_per_channel ? along_channels(op, given, source.dims) : given;
        const known_t *known = find(node.inputs[i]);
        if (known != nullptr && operand.dims != given.dims)
            return "a per-channel operand is computed in the same region";
        inputs[i] = known ? known->term : builder_.load(with_columns(operand, lacks_columns));
    }

    const term_t term = translate(builder_, op, source.type, result.type, inputs);
    const auto drops_columns = [&](size_t output) {
        return ops::along_rows.has(op.kind) &&
               context_.output(node_index, output).rank() < source.rank();
    };
    define(node.outputs[0], term, lacks_columns || drops_columns(0));
    for (size_t i = 1; i < node.outputs.size(); ++i)
        define(node.outputs[i], builder_.statistic(term, static_cast<int>(i) - 1),
               drops_columns(i));
    return nullptr;
}

refusal_t region_t::add_quantization(int node_index, bool lacks_columns) {
    const node_t &node = context_.graph.nodes[node_index];
    const tensor_t &source = context_.input(node_index, 0);
    quantization_t quantization = quantization_of(context_, node_index);
    if (std::any_of(node.inputs.begin() + 1, node.inputs.end(),
                    [&](int input) { return find(input) != nullptr; }))
        return "scales or zero points are computed in the same region";
    const auto broadcasts = [&](const tensor_t &tensor) {
        return broadcast(tensor.dims, source.dims) == source.dims;
    };
    if (!broadcasts(quantization.scales) || !broadcasts(quantization.zero_points.value_or(source)))
        return "its groups need axes of their own";
    quantization.rearrange(
        [&](const tensor_t &tensor) { return with_columns(tensor, lacks_columns); });

    const known_t *known = find(node.inputs[0]);
    const term_t data = known ? known->term : builder_.load(with_columns(source, lacks_columns));
    const bool is_only_stored = context_.graph.values[node.outputs[0]].consumers.empty();
    const term_t result = ops::dequantizers.has(node.kind())
                              ? dequantize(builder_, data, quantization)
                              : quantize(builder_, data, quantization,
                                         context_.output(node_index).type, is_only_stored);
    define(node.outputs[0], result, lacks_columns);
    return nullptr;
}

void region_t::store_results(std::span<const int> members, const indices_t &except) {
    for (const auto &[value, term, lacks_columns] : known_)
        if (context_.graph.escapes(value, members) && !contains(except, value))
            builder_.store(term, with_columns(context_.tensors[value], lacks_columns));
}

void region_t::store_results_for_products(std::span<const int> members) {
    indices_t replaced;
    for (const rounded_source_t &rounded : context_.rounded_sources) {
        const known_t *known = find(rounded.value);
        if (known == nullptr || known->lacks_columns) continue;
        builder_.store_rounded(known->term, context_.tensors[rounded.value].dims, rounded);
        if (rounded.replaces_value) replaced.push_back(rounded.value);
    }
    store_results(members, replaced);
}

refusal_t add_followers(const context_t &context, program_builder_t &builder, int value,
                        program_builder_t::term_t term, std::span<const int> followers) {
    region_t region(context, builder);
    region.define(value, term);
    for (const int node : followers)
        if (const refusal_t refusal = region.add(node)) return refusal;
    region.store_results(followers);
    return nullptr;
}

} // namespace graft
