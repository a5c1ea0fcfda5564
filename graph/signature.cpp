#include "graph/signature.hpp"

#include <bit>
#include <ranges>

#include "graph/spelling.hpp"

namespace graft {
namespace {

template <class T>
void put(signature_t &signature, const T &value) {
    if constexpr (std::ranges::range<T>) {
        put(signature, value.size());
        for (const auto &element : value)
            put(signature, element);
    } else if constexpr (std::is_same_v<T, float>) {
        put(signature, std::bit_cast<int32_t>(value));
    } else {
        signature.push_back(static_cast<int64_t>(value));
    }
}

template <class... Ts>
void put_all(signature_t &signature, const Ts &...values) {
    (put(signature, values), ...);
}

} // namespace

void append(signature_t &signature, const tensor_t &tensor) {
    put_all(signature, tensor.type, tensor.dims, tensor.strides);
}

void append_attributes(signature_t &signature, const op_t &op) {
    put(signature, op.attributes.size());
    for (const auto &[name, value] : op.attributes) {
        put(signature, name);
        std::visit([&](const auto &held) { put(signature, held); }, value);
    }
}

signature_t structural_signature(const graph_t &graph) {
    signature_t signature;
    put_all(signature, graph.settings.fpmath, graph.settings.fpmath_applies_to_int,
            graph.settings.has_stock, graph.nodes.size());
    for (const node_t &node : graph.nodes) {
        put_all(signature, node.kind(), node.inputs, node.outputs, node.op->may_round_source);
        append_attributes(signature, *node.op);
        put(signature, node.op->open_sizes.size());
        for (const open_size_t &open : node.op->open_sizes)
            put_all(signature, open.attribute, open.position);
        // Both decide how an op is read: see graph/spelling.hpp.
        put(signature, may_follow_neighbour(*node.op));
        for (const logical_tensor_t &statistic : node.op->outputs | std::views::drop(1))
            put(signature, statistic.ndims);
    }
    for (const value_t &value : graph.values) {
        put(signature, value.is_output);
        if (!value.is_input() && !value.is_output)
            put_all(signature, value.declared.data_type, value.declared.ndims,
                    dims_of(value.declared));
    }
    return signature;
}

} // namespace graft
