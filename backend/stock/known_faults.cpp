#include "backend/stock/known_faults.hpp"

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"

namespace graft {
namespace {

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
            }
            // The shapes that were declared need not be those of this compile.
            declared.ndims = DNNL_GRAPH_UNKNOWN_NDIMS;
        }
        if (std::optional<graph_t> respelled = infer_shapes(graph_, tensors_))
            graph_ = std::move(*respelled);
    }

    refusal_t first_fault() const {
        for (const node_t &node : graph_.nodes) {
            refusal_t fault = nullptr;
            if (node.kind() == kind_t::MatMul) fault = fault_in_bias(node);
            if (ops::binary.has(node.kind())) fault = fault_in_broadcast(node);
            if (node.kind() == kind_t::Quantize || node.kind() == kind_t::Dequantize)
                fault = is_per_tensor(node) ? fault_in_residual(node) : fault_in_channels(node);
            if (fault != nullptr) return fault;
        }
        return nullptr;
    }

private:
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

    refusal_t fault_in_bias(const node_t &matmul) const {
        const bool is_batched = tensors_[matmul.outputs[0]].rank() > 2;
        if (is_batched && matmul.inputs.size() == 3 && tensors_[matmul.inputs[2]].rank() > 1)
            return "stock may never finish compiling a batched MatMul whose bias has several axes";
        return nullptr;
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
        const node_t &last = end_of_chain(node, {kind_t::Dequantize, kind_t::TypeCast});
        const node_t *reader = reader_of(last);
        const kinds_t products = {kind_t::MatMul, kind_t::Convolution};
        if (reader == nullptr || !products.has(reader->kind()) ||
            reader->inputs[1] != last.outputs[0])
            return "stock mistakes scales by channel on anything but the weights";

        const op_t &op = *node.op;
        const int64_t rank = tensors_[node.inputs[0]].rank();
        const int64_t axis = resolve_axis(op, op.get<int64_t>(attr_t::axis), rank);
        if (axis != output_axis_of_weights(*reader->op, rank))
            return "stock scales weights along the output channels, whatever axis they name";

        if (!op.has(attr_t::zps)) return nullptr;
        const auto &zero_points = op.get<std::vector<int64_t>>(attr_t::zps);
        if (std::ranges::adjacent_find(zero_points, std::not_equal_to()) != zero_points.end())
            return "stock takes one zero point of the weights for all their channels";
        return nullptr;
    }

    static int64_t output_axis_of_weights(const op_t &op, int64_t rank) {
        if (op.kind == kind_t::MatMul)
            return op.get<bool>(attr_t::transpose_b) ? rank - 2 : rank - 1;
        return op.get<std::string>(attr_t::weights_format) == "OIX" ? 0 : rank - 1;
    }

    graph_t graph_;
    std::vector<tensor_t> tensors_; ///< By value.
};

} // namespace

refusal_t known_fault_of_stock(graph_t graph, const compile_request_t &request) try {
    return fault_finder_t(std::move(graph), request).first_fault();
} catch (const declined_t &) {
    // Graft has no meaning for these shapes, so it could do no better.
    return nullptr;
}

} // namespace graft
