#include "backend/stock/known_faults.hpp"

#include <ranges>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "graph/spelling.hpp"

namespace graft {
namespace {

/// Whether the elements of a port have gaps between them, or share their places.
bool is_scattered(const logical_tensor_t *port) {
    const tensor_t tensor{port->data_type, dims_of(*port), strides_of(*port)};
    const auto is_modest = [](int64_t number) { return number > 0 && number < INT32_MAX; };
    if (tensor.strides.size() != tensor.dims.size() ||
        contains(tensor.strides, DNNL_GRAPH_UNKNOWN_DIM))
        return false;
    if (!std::ranges::all_of(tensor.dims, is_modest)) return true;
    double dense_stride = 1;
    const dims_t order = tensor.memory_order();
    for (const int64_t axis : std::views::reverse(order)) {
        if (tensor.dims[axis] > 1 && static_cast<double>(tensor.strides[axis]) != dense_stride)
            return true;
        dense_stride *= static_cast<double>(tensor.dims[axis]);
    }
    return false;
}

/// A partition, with the shapes of one compile.
class fault_finder_t {
public:
    fault_finder_t(graph_t graph, const compile_request_t &request)
        : graph_(std::move(graph)), tensors_(graph_.values.size()) {
        for (int value = 0; value < graph_.value_count(); ++value) {
            logical_tensor_t &declared = graph_.values[value].declared;
            tensors_[value].type = declared.data_type;
            if (graph_.values[value].is_input()) {
                const size_t position = request.position_of(declared.id, true);
                tensors_[value].dims = dims_of(*request.inputs[position]);
                tensors_[value].strides = dense_strides(tensors_[value].dims);
            }
            // The shapes that were declared need not be those of this compile.
            declared.ndims = DNNL_GRAPH_UNKNOWN_NDIMS;
        }
        if (std::optional<graph_t> respelled = infer_shapes(graph_, tensors_))
            graph_ = std::move(*respelled);
    }

    refusal_t first_fault() const {
        for (const node_t &node : graph_.nodes)
            if (const refusal_t fault = fault_in(node)) return fault;
        return nullptr;
    }

private:
    refusal_t fault_in(const node_t &node) const {
        if (node.kind() == kind_t::MatMul) return fault_in_matmul(node);
        if (node.kind() == kind_t::Convolution) return fault_in_convolution(node);
        if (node.kind() == kind_t::BiasAdd) return fault_in_bias_add(node);
        if (ops::binary.has(node.kind())) return fault_in_broadcast(node);
        if (node.kind() == kind_t::Quantize || node.kind() == kind_t::Dequantize)
            return is_per_tensor(node) ? fault_in_residual(node) : fault_in_channels(node);
        return nullptr;
    }

    const tensor_t &input(const node_t &node, int index) const {
        return tensors_[node.inputs[index]];
    }

    static bool is_per_tensor(const node_t &node) {
        return node.op->get<std::string>(attr_t::qtype) == "per_tensor";
    }

    bool has(kind_t kind) const {
        return std::ranges::count(graph_.nodes, kind, &node_t::kind) > 0;
    }

    /// The last op of the chain that starts at `node` and goes on through ops of those kinds.
    const node_t &end_of_chain(const node_t &node, kinds_t kinds) const {
        const node_t *last = &node;
        while (const node_t *next = reader_of(*last)) {
            if (!kinds.has(next->kind())) break;
            last = next;
        }
        return *last;
    }

    /// Null for the op that ends the partition.
    const node_t *reader_of(const node_t &node) const {
        const indices_t &readers = graph_.values[node.outputs[0]].consumers;
        return readers.empty() ? nullptr : &graph_.nodes[readers[0]];
    }

    refusal_t fault_in_matmul(const node_t &matmul) const {
        if (input(matmul, 0).rank() < 2 || input(matmul, 1).rank() < 2)
            return "stock mistakes the axes of a product with a vector";
        if (matmul.inputs.size() < 3) return nullptr;
        const tensor_t &bias = input(matmul, 2);
        const tensor_t &result = tensors_[matmul.outputs[0]];
        const bool is_row = bias.dims == dims_t{result.dim(-1)};
        if (is_row || (bias.rank() == 2 && result.rank() == 2)) return nullptr;
        return "stock may crash, or never finish compiling, if a bias is not one row";
    }

    refusal_t fault_in_convolution(const node_t &convolution) const {
        if (convolution.inputs.size() > 2 && input(convolution, 2).rank() != 1)
            return "stock mistakes a bias that is not a vector";
        const auto spatial_axes = static_cast<size_t>(input(convolution, 0).rank() - 2);
        for (const attr_t list :
             {attr_t::strides, attr_t::dilations, attr_t::pads_begin, attr_t::pads_end})
            if (convolution.op->get<std::vector<int64_t>>(list).size() != spatial_axes)
                return "stock reads past a list that has no value for each spatial axis";
        return nullptr;
    }

    /// Stock makes it the product's own bias, whatever its format says.
    refusal_t fault_in_bias_add(const node_t &node) const {
        const auto &format = node.op->get<std::string>(attr_t::data_format);
        const tensor_t &source = input(node, 0);
        const int64_t channels = format == "NCX" ? 1 : -1;
        if (format_of_product(graph_, node) == format && source.rank() > 1 &&
            input(node, 1).dims == dims_t{source.dim(channels)})
            return nullptr;
        return "stock adds a bias along its product's channels, whatever its shape and format";
    }

    /// After a batched MatMul, an operand has to be whole, one row or one number.
    refusal_t fault_in_broadcast(const node_t &post_op) const {
        const dims_t &result = tensors_[post_op.outputs[0]].dims;
        if (result.size() <= 2 || !has(kind_t::MatMul)) return nullptr;
        for (const int input : post_op.inputs) {
            const dims_t &operand = tensors_[input].dims;
            const int64_t elements = product(operand);
            const bool is_one_row = operand.empty() || elements == operand.back();
            if (!is_one_row && elements != product(result))
                return "stock may broadcast the operand of a post-op along the wrong axes";
        }
        return nullptr;
    }

    /// Stock copies the codes of a residual into the result, and reads them back in its type.
    refusal_t fault_in_residual(const node_t &node) const {
        const node_t *reader = reader_of(end_of_chain(node, {kind_t::TypeCast}));
        if (node.kind() != kind_t::Dequantize || reader == nullptr || reader->kind() != kind_t::Add)
            return nullptr;
        const node_t *last =
            reader_of(end_of_chain(node, {ops::unary, ops::binary, kind_t::TypeCast}));
        if (last == nullptr || last->kind() != kind_t::Quantize) return nullptr;

        const data_type_t residual = tensors_[node.inputs[0]].type;
        const data_type_t result = tensors_[last->outputs[0]].type;
        // Residual networks have this mixture, and stock's convolutions provide for it.
        const bool is_provided_for = residual == dnnl_s8 && !has(kind_t::MatMul);
        if (residual == result || is_provided_for) return nullptr;
        return "stock reads an 8-bit residual with the sign of the result";
    }

    /// Scales by channel are safe only along the outputs of the weights, with one zero point.
    refusal_t fault_in_channels(const node_t &node) const {
        // Weights may be quantized in the graph, right before they are dequantized.
        const node_t *product =
            product_of_weights(graph_, end_of_chain(node, {kind_t::Dequantize}));
        const tensor_t &weights = input(node, 0);
        if (product == nullptr || weights.rank() < 2)
            return "stock mistakes scales by channel on anything but the weights";

        const op_t &op = *node.op;
        const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), weights.rank());
        if (axis != resolve_axis(op, output_axis_of_weights(*product->op), weights.rank()) ||
            std::ssize(op.get<std::vector<float>>(attr_t::scales)) != weights.dims[axis])
            return "stock scales weights along the output channels, whatever axis they name";

        if (!op.has(attr_t::zps)) return nullptr;
        const auto &zero_points = op.get<std::vector<int64_t>>(attr_t::zps);
        if (std::ranges::adjacent_find(zero_points, std::not_equal_to()) != zero_points.end())
            return "stock takes one zero point of the weights for all their channels";
        return nullptr;
    }

    graph_t graph_;
    std::vector<tensor_t> tensors_; ///< By value.
};

} // namespace

refusal_t known_fault_of_stock(graph_t graph, const compile_request_t &request) try {
    if (std::ranges::any_of(request.inputs, is_scattered) ||
        std::ranges::any_of(request.outputs, is_scattered))
        return "a tensor is not dense";
    return fault_finder_t(std::move(graph), request).first_fault();
} catch (const declined_t &) {
    // Graft has no meaning for these shapes, so it could do no better.
    return nullptr;
}

} // namespace graft
