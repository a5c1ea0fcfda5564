#include "bench/products.hpp"

#include "base/containers.hpp"
#include "graph/op_classes.hpp"
#include "harness/inputs.hpp"

namespace graft::bench {
namespace {

using producers_t = std::map<size_t, const op_t *>;

/// The type in which an operand is stored, before it is dequantized, cast or rearranged.
dnnl_data_type_t stored_type(const producers_t &producers, const logical_tensor_t &operand) {
    constexpr kinds_t dequantizers = {kind_t::Dequantize, kind_t::DynamicDequantize};
    constexpr kinds_t carriers = {kind_t::TypeCast, kind_t::StaticReshape, kind_t::StaticTranspose,
                                  kind_t::Reorder};
    auto producer = producers.find(operand.id);
    while (producer != producers.end() && carriers.has(producer->second->kind))
        producer = producers.find(producer->second->inputs[0].id);
    const bool is_quantized =
        producer != producers.end() && dequantizers.has(producer->second->kind);
    return is_quantized ? producer->second->inputs[0].data_type : operand.data_type;
}

limit_t fastest_arithmetic(const producers_t &producers, const op_t &op, dnnl_fpmath_mode_t mode) {
    const int64_t source_bits = bits_of(stored_type(producers, op.inputs[0]));
    const int64_t weight_bits = bits_of(stored_type(producers, op.inputs[1]));
    // Mode `any` lets a kernel round the activations to 8 bits.
    const bool has_integer_source = source_bits <= 8 || mode == dnnl_fpmath_mode_any;
    if (has_integer_source && weight_bits == 4) return limit_t::int4;
    if (has_integer_source && weight_bits == 8) return limit_t::int8;

    const bool may_round_to_bf16 = mode == dnnl_fpmath_mode_bf16 || mode == dnnl_fpmath_mode_any;
    return op.inputs[0].data_type == dnnl_bf16 || may_round_to_bf16 ? limit_t::bf16 : limit_t::f32;
}

/// Whether a convolution's window covers more than one pixel.
bool has_window(const op_t &convolution) {
    const dims_t weights = dims_of(convolution.inputs[1]);
    const bool channels_first = convolution.has(attr_t::weights_format) &&
                                convolution.get<std::string>(attr_t::weights_format) == "OIX";
    const size_t channels_at = channels_first ? 0 : weights.size() - 2;
    return product(weights) > weights[channels_at] * weights[channels_at + 1];
}

} // namespace

double products_t::total() const {
    double sum = 0;
    for (const auto &[limit, count] : operations)
        sum += count;
    return sum;
}

products_t &products_t::operator+=(const products_t &other) {
    for (const auto &[limit, count] : other.operations)
        operations[limit] += count;
    allows_winograd |= other.allows_winograd;
    return *this;
}

products_t count_products(const std::vector<op_t> &ops, const std::vector<size_t> &ids,
                          dnnl_fpmath_mode_t mode) {
    producers_t producers;
    bool is_causal = false;
    for (const op_t &op : ops) {
        for (const logical_tensor_t &output : op.outputs)
            producers[output.id] = &op;
        is_causal |= op.kind == kind_t::GenIndex && contains(ids, op.id);
    }

    products_t products;
    for (const op_t &op : ops) {
        if (!ops::products.has(op.kind) || !contains(ids, op.id)) continue;
        const bool is_convolution = op.kind == kind_t::Convolution;
        const auto results = static_cast<double>(product(dims_of(op.outputs[0])));
        const double operations = 2 * results * harness::fan_in(op, dims_of(op.inputs[1]));
        const limit_t arithmetic = fastest_arithmetic(producers, op, mode);
        products.operations[arithmetic] += is_causal ? operations / 2 : operations;

        const bool is_float = arithmetic == limit_t::f32 || arithmetic == limit_t::bf16;
        if (is_convolution && is_float && mode != dnnl_fpmath_mode_strict && has_window(op))
            products.allows_winograd = true;
    }
    return products;
}

} // namespace graft::bench
