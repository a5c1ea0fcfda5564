#include "graph/shapes.hpp"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "base/failure.hpp"
#include "graph/names.hpp"
#include "graph/op_classes.hpp"
#include "graph/spelling.hpp"
#include "graph/window.hpp"

namespace graft {
namespace {

void infer_outputs(const graph_t &graph, const node_t &node, const op_t &op,
                   std::vector<tensor_t> &tensors) {
    const op_definition_t &definition = *find_definition(op.kind);
    shape_query_t query{.op = op};
    for (const int input : node.inputs)
        query.inputs.push_back(&tensors[input]);
    for (query.output = 0; query.output < node.outputs.size(); ++query.output) {
        const value_t &value = graph.values[node.outputs[query.output]];
        tensor_t &tensor = tensors[node.outputs[query.output]];
        // What compile is given for a port wins over what the op declared.
        query.declared_rank = tensor.rank() > 0 ? tensor.rank() : op.outputs[query.output].ndims;
        tensor.dims = definition.shape(query);
        check_extent(value.declared.id, tensor.dims, {});
        tensor.strides = dense_strides(tensor.dims);
        if (!value.is_output) check_declared_shape(value.declared, tensor.dims);
    }
}

} // namespace

std::optional<graph_t> infer_shapes(const graph_t &graph, std::vector<tensor_t> &tensors) {
    std::optional<graph_t> changed;
    for (int index = 0; index < graph.node_count(); ++index) {
        const node_t &node = graph.nodes[index];
        const std::optional<op_t> as_meant = respelled(graph, index, tensors);
        infer_outputs(graph, node, as_meant ? *as_meant : *node.op, tensors);
        if (!as_meant) continue;
        if (!changed) changed = graph;
        changed->nodes[index].op = std::make_shared<op_t>(*as_meant);
    }
    return changed;
}

void check_declared_shape(const logical_tensor_t &declared, const dims_t &dims) {
    const auto agree = [](int64_t given, int64_t inferred) {
        return given == DNNL_GRAPH_UNKNOWN_DIM || given == inferred;
    };
    const dims_t given = dims_of(declared);
    if (declared.ndims < 0 || std::ranges::equal(given, dims, agree)) return;
    const std::string cause = text("tensor ", declared.id, " is given as ", to_text(given),
                                   " but its op yields ", to_text(dims));
    // With room for the same elements, another backend may see them in the given shape.
    const auto multiply = [](double count, int64_t dim) {
        return count * static_cast<double>(dim);
    };
    const double count = std::accumulate(given.begin(), given.end(), 1.0, multiply);
    if (count == static_cast<double>(product(dims))) throw declined_t(dnnl_invalid_shape, cause);
    fail(dnnl_invalid_shape, cause);
}

void check_extent(size_t id, const dims_t &dims, const dims_t &strides) {
    // These are doubles, since the very sizes to be refused would overflow an integer.
    double count = 1;
    double last_offset = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
        if (dims[axis] < 0)
            fail(dnnl_invalid_shape, "tensor ", id, " has a negative dim: ", to_text(dims));
        const auto dim = static_cast<double>(std::max<int64_t>(dims[axis], 1));
        count *= dim;
        if (axis < strides.size()) last_offset += (dim - 1) * static_cast<double>(strides[axis]);
    }
    if (std::max(count, last_offset) > static_cast<double>(max_elements))
        fail(dnnl_invalid_shape, "tensor ", id, " is too large to address: ", to_text(dims));
}

int64_t resolve_axis(const op_t &op, int64_t axis, int64_t rank) {
    if (axis < -rank || axis >= rank) bad_shape(op, "rank ", rank, " has no axis ", axis);
    return axis < 0 ? axis + rank : axis;
}

bool runs_along_last_axis(const op_t &op, int64_t rank) {
    const auto is_last = [&](int64_t axis) { return axis == -1 || (rank > 0 && axis == rank - 1); };
    if (ops::softmaxes.has(op.kind)) return is_last(op.get<int64_t>(attr_t::axis));
    if (ops::norms.has(op.kind)) return is_last(op.get<int64_t>(attr_t::begin_norm_axis));
    if (op.inputs.size() > 1 || !op.has(attr_t::axes)) return false;
    const auto &axes = op.get<integers_t>(attr_t::axes);
    return axes.size() == 1 && is_last(axes[0]);
}

int64_t channel_axis(const op_t &op, int64_t rank) {
    if (ops::norms.has(op.kind)) return rank - 1;
    const bool by_channel = op.kind != ops::PReLU || op.get<bool>(attr_t::per_channel_broadcast);
    return by_channel && rank > 1 ? channels_last(op, rank).back() : rank - 1;
}

tensor_t without_leading_ones(tensor_t tensor) {
    while (tensor.rank() > 0 && tensor.dims[0] == 1)
        tensor = tensor.sliced(0);
    return tensor;
}

tensor_t along_channels(const op_t &op, const tensor_t &operand, const dims_t &source) {
    if (source.empty()) return without_leading_ones(operand);
    const int64_t axis = channel_axis(op, std::ssize(source));
    // A value for each channel is just that, whatever its rank. Only slopes are defined to
    // broadcast as they are, and any parameter that has another size does too.
    const bool is_one_per_channel =
        operand.size() == source[axis] && (op.kind != ops::PReLU || operand.rank() == 1);
    if (!is_one_per_channel && operand.rank() != 1) return operand;
    dims_t shape(source.size() - axis, 1);
    shape[0] = operand.size();
    return operand.reshaped(shape).value_or(operand);
}

dims_t quantization_group(const op_t &op, const dims_t &data) {
    const auto &granularity = op.get<std::string>(attr_t::qtype);
    dims_t group = data;
    if (granularity == "per_channel") {
        group[resolve_axis(op, op.get<int64_t>(attr_t::axis), std::ssize(data))] = 1;
    } else if (granularity == "per_group") {
        const auto divides = [](int64_t size, int64_t dim) { return size > 0 && dim % size == 0; };
        if (!op.has(attr_t::group_shape) ||
            !std::ranges::equal(op.get<integers_t>(attr_t::group_shape), data, divides))
            bad_shape(op, "group_shape does not divide ", to_text(data));
        std::ranges::copy(op.get<integers_t>(attr_t::group_shape), group.begin());
    } else if (granularity != "per_tensor") {
        fail(dnnl_invalid_graph_op, op, ": unknown qtype ", granularity);
    }
    return group;
}

dims_t quantization_grid(const dims_t &data, const dims_t &group) {
    dims_t grid(data.size());
    std::ranges::transform(data, group, grid.begin(),
                           [](int64_t dim, int64_t size) { return size == 0 ? 1 : dim / size; });
    return grid;
}

tensor_t left_matrix(const op_t &matmul, const tensor_t &source) {
    if (source.rank() == 1) return source.unsqueezed(0);
    return matmul.get<bool>(attr_t::transpose_a) ? source.flipped() : source;
}

tensor_t right_matrix(const op_t &matmul, const tensor_t &weights) {
    if (weights.rank() == 1) return weights.unsqueezed(1);
    return matmul.get<bool>(attr_t::transpose_b) ? weights.flipped() : weights;
}

} // namespace graft
