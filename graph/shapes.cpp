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

using inputs_t = small_vector_t<const tensor_t *>;
using axes_t = std::vector<int64_t>;

/// Leaves room to turn any offset into bits.
constexpr int64_t max_elements = int64_t{1} << 56;

dims_t broadcast_in(const op_t &op, const dims_t &first, const dims_t &second) {
    const bool exact =
        op.has(attr_t::auto_broadcast) && op.get<std::string>(attr_t::auto_broadcast) == "none";
    const std::optional<dims_t> result = broadcast(first, second);
    if (!result || (exact && first != second))
        odd_shape(op, "shapes ", to_text(first), " and ", to_text(second),
                  exact ? " differ, and auto_broadcast is none" : " do not broadcast");
    return *result;
}

/// Refuses parameters. If there are too few, a backend that took them would read past their end.
template <class... Parts>
[[noreturn]] void misfit(const op_t &op, int64_t given, int64_t needed, const Parts &...cause) {
    if (given < needed) bad_shape(op, cause...);
    odd_shape(op, cause...);
}

/// `needed` is how many elements the operand has in its usual form.
void check_fits(const op_t &op, const char *role, const dims_t &operand, const dims_t &result,
                int64_t needed) {
    if (broadcast(operand, result) != result)
        misfit(op, product(operand), needed, role, ' ', to_text(operand), " does not broadcast to ",
               to_text(result));
}

/// Whether one axis holds all the elements.
bool is_list(const dims_t &dims) {
    return contains(dims, product(dims));
}

/// Of a per-channel op's first input, or along which a norm runs.
int64_t channel_axis(const op_t &op, int64_t rank) {
    if (ops::norms.has(op.kind)) return rank - 1;
    const bool by_channel = op.kind != ops::PReLU || op.get<bool>(attr_t::per_channel_broadcast);
    return by_channel && rank > 1 ? channels_last(op, rank).back() : rank - 1;
}

dims_t matmul_shape(const op_t &op, const inputs_t &inputs) {
    if (inputs[0]->rank() == 0 || inputs[1]->rank() == 0) bad_shape(op, "an operand has rank 0");
    const tensor_t left = left_matrix(op, *inputs[0]), right = right_matrix(op, *inputs[1]);
    if (left.dim(-1) != right.dim(-2))
        bad_shape(op, "K is ", left.dim(-1), " in the source and ", right.dim(-2),
                  " in the weights");
    dims_t result = broadcast_in(op, {left.dims.begin(), left.dims.end() - 2},
                                 {right.dims.begin(), right.dims.end() - 2});
    if (inputs[0]->rank() > 1) result.push_back(left.dim(-2));
    if (inputs[1]->rank() > 1) result.push_back(right.dim(-1));
    if (left.dim(-1) == 0 && !contains(result, 0))
        fail(dnnl_invalid_graph_op, op, ": K is 0 but the result is not empty");
    if (inputs.size() > 2) {
        const dims_t bias = without_leading_ones(*inputs[2]).dims;
        // Stock crashes on such a bias, so it is not asked.
        if (bias.size() > result.size())
            bad_shape(op, "bias ", to_text(bias), " has more axes than the result ",
                      to_text(result));
        check_fits(op, "bias", bias, result, right.dim(-1));
    }
    return result;
}

dims_t reduced_shape(const op_t &op, const dims_t &source) {
    dims_t axes, result;
    for (const int64_t axis : op.get<axes_t>(attr_t::axes))
        add_once(axes, resolve_axis(op, axis, std::ssize(source)));
    for (int64_t axis = 0; axis < std::ssize(source); ++axis) {
        if (!contains(axes, axis))
            result.push_back(source[axis]);
        else if (op.get<bool>(attr_t::keep_dims))
            result.push_back(1);
    }
    return result;
}

dims_t reshaped_shape(const op_t &op, const tensor_t &source) {
    const auto &wanted = op.get<axes_t>(attr_t::shape);
    if (wanted.size() > DNNL_MAX_NDIMS) bad_shape(op, "the new rank is too high");
    dims_t result(wanted.begin(), wanted.end());
    int64_t *open = nullptr;
    for (int64_t axis = 0; axis < std::ssize(result); ++axis) {
        int64_t &dim = result[axis];
        if (dim == 0 && op.get<bool>(attr_t::special_zero))
            dim = source.dims[resolve_axis(op, axis, source.rank())];
        if (dim == -1 && open == nullptr) *(open = &dim) = 1;
    }
    check_extent(op.outputs[0].id, result, {});
    if (open != nullptr && product(result) != 0) *open = source.size() / product(result);
    if (product(result) != source.size())
        bad_shape(op, "cannot reshape ", to_text(source.dims), " to ",
                  to_text({wanted.begin(), wanted.end()}));
    return result;
}

dims_t concatenated_shape(const op_t &op, const inputs_t &inputs) {
    dims_t result = inputs[0]->dims;
    const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), inputs[0]->rank());
    result[axis] = 0;
    for (const tensor_t *input : inputs) {
        dims_t expected = result;
        if (input->rank() > axis) expected[axis] = input->dims[axis];
        if (input->dims != expected)
            bad_shape(op, to_text(input->dims), " does not line up with ",
                      to_text(inputs[0]->dims));
        result[axis] = std::min(result[axis] + input->dims[axis], max_elements + 1);
    }
    return result;
}

void check_quantization(const op_t &op, const inputs_t &inputs) {
    const dims_t grid = quantization_grid(inputs[0]->dims, quantization_group(op, inputs[0]->dims));
    const auto check = [&](const char *role, const dims_t &dims) {
        // A list may have any rank. Which of its axes is the long one does not matter.
        const bool lists_agree = is_list(dims) && is_list(grid) && product(dims) == product(grid);
        if (product(dims) != 1 && dims != grid && !lists_agree)
            misfit(op, product(dims), product(grid), role, " of shape ", to_text(dims),
                   " do not fit groups of ", to_text(grid));
    };
    if (op.has(attr_t::scales))
        check("scales", {std::ssize(op.get<std::vector<float>>(attr_t::scales))});
    if (op.has(attr_t::zps) && !op.get<axes_t>(attr_t::zps).empty())
        check("zero points", {std::ssize(op.get<axes_t>(attr_t::zps))});
    if (inputs.size() > 1) check("scales", inputs[1]->dims);
    if (inputs.size() > 2) check("zero points", inputs[2]->dims);
}

void check_per_channel(const op_t &op, std::span<const tensor_t *const> operands,
                       const dims_t &data) {
    if (data.size() < 2) bad_shape(op, "the source ", to_text(data), " has no channels");
    const int64_t channels = data[channels_last(op, std::ssize(data)).back()];
    for (const tensor_t *operand : operands)
        if (operand->size() != channels || !operand->reshaped({channels}))
            misfit(op, operand->size(), channels, "an input of shape ", to_text(operand->dims),
                   " does not fit ", channels, " channels");
}

dims_t result_shape(const op_t &op, const inputs_t &inputs) {
    const tensor_t &source = *inputs[0];
    if (source.rank() == 0 && kinds_t{ops::softmaxes, ops::Concat}.has(op.kind))
        odd_shape(op, "rank 0 has no axis ", op.get<int64_t>(attr_t::axis));
    if (op.kind == ops::MatMul) return matmul_shape(op, inputs);
    if (ops::pools.has(op.kind)) return windowed_shape(op, source.dims);
    if (op.kind == ops::Convolution) {
        const dims_t result = windowed_shape(op, source.dims, inputs[1]->dims);
        check_per_channel(op, {inputs.data() + 2, inputs.size() - 2}, result);
        return result;
    }
    if (op.kind == ops::BatchNormInference)
        check_per_channel(op, {inputs.data() + 1, inputs.size() - 1}, source.dims);
    if (op.kind == ops::StaticReshape) return reshaped_shape(op, source);
    if (op.kind == ops::StaticTranspose)
        return permuted(source.dims, transpose_order(op, source.rank()));
    if (op.kind == ops::Concat) return concatenated_shape(op, inputs);
    if (ops::binary.has(op.kind)) return broadcast_in(op, source.dims, inputs[1]->dims);
    if (ops::reductions.has(op.kind)) return reduced_shape(op, source.dims);
    if (op.kind == ops::Select) {
        const dims_t result = broadcast_in(op, inputs[1]->dims, inputs[2]->dims);
        if (broadcast_in(op, source.dims, result) != result)
            odd_shape(op, "the condition ", to_text(source.dims), " is larger than the values");
        return result;
    }

    if (op.kind == ops::GenIndex || ops::softmaxes.has(op.kind))
        resolve_axis(op, op.get<int64_t>(attr_t::axis), source.rank());
    if (kinds_t{ops::quantizers, ops::dequantizers}.has(op.kind)) check_quantization(op, inputs);
    if (kinds_t{ops::per_channel, ops::norms}.has(op.kind)) {
        const int64_t channels =
            source.rank() == 0 ? 1 : source.dims[channel_axis(op, source.rank())];
        for (const tensor_t *parameter : inputs | std::views::drop(1))
            check_fits(op, "input", along_channels(op, *parameter, source.dims).dims, source.dims,
                       channels);
    }
    return source.dims;
}

/// The second and third outputs of SoftMax and LayerNorm. Those of a norm lose the axes that it
/// runs along, unless the program declares them with the source's rank.
dims_t statistics_shape(const op_t &op, dims_t source, int64_t declared_rank) {
    const int64_t rank = std::ssize(source);
    if (op.kind == ops::SoftMax) {
        source[resolve_axis(op, op.get<int64_t>(attr_t::axis), rank)] = 1;
        return source;
    }
    source.resize(resolve_axis(op, op.get<int64_t>(attr_t::begin_norm_axis), rank));
    if (declared_rank == rank) source.resize(rank, 1);
    return source;
}

void infer_outputs(const graph_t &graph, const node_t &node, const op_t &op,
                   std::vector<tensor_t> &tensors) {
    inputs_t inputs;
    for (const int input : node.inputs)
        inputs.push_back(&tensors[input]);
    for (size_t index = 0; index < node.outputs.size(); ++index) {
        const value_t &value = graph.values[node.outputs[index]];
        tensor_t &tensor = tensors[node.outputs[index]];
        // What compile is given for a port wins over what the op declared.
        const int64_t declared_rank = tensor.rank() > 0 ? tensor.rank() : op.outputs[index].ndims;
        tensor.dims = index == 0 ? result_shape(op, inputs)
                                 : statistics_shape(op, inputs[0]->dims, declared_rank);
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
    double count = 1, reach = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
        if (dims[axis] < 0)
            fail(dnnl_invalid_shape, "tensor ", id, " has a negative dim: ", to_text(dims));
        const auto dim = static_cast<double>(std::max<int64_t>(dims[axis], 1));
        count *= dim;
        if (axis < strides.size()) reach += (dim - 1) * static_cast<double>(strides[axis]);
    }
    if (std::max(count, reach) > static_cast<double>(max_elements))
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
    const auto &axes = op.get<axes_t>(attr_t::axes);
    return axes.size() == 1 && is_last(axes[0]);
}

dims_t transpose_order(const op_t &op, int64_t rank) {
    const auto &given = op.get<axes_t>(attr_t::order);
    dims_t order;
    if (given.empty()) {
        order = identity_order(rank);
        std::ranges::reverse(order);
    }
    for (const int64_t axis : given)
        if (!add_once(order, resolve_axis(op, axis, rank)))
            bad_shape(op, "the order names axis ", axis, " twice");
    if (std::ssize(order) != rank) bad_shape(op, "the order does not name all ", rank, " axes");
    return order;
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
            !std::ranges::equal(op.get<axes_t>(attr_t::group_shape), data, divides))
            bad_shape(op, "group_shape does not divide ", to_text(data));
        std::ranges::copy(op.get<axes_t>(attr_t::group_shape), group.begin());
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
