#include "kernels/attention/problem.hpp"

#include <algorithm>
#include <ranges>

#include "graph/movement.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/views/layout.hpp"

namespace graft {
namespace {

/// Above this, separate MatMuls are faster.
constexpr int64_t max_head_size = 1024;

/// An operand or the result of a MatMul, broadcast to the shape of the scores, with its axis of
/// features set aside. Any view of the scores can then be applied to it too.
struct spread_t {
    tensor_t over;    ///< For each score, the first feature of the vector that belongs to it.
    int64_t features; ///< The head size or the value size.
    int64_t feature_stride;

    /// `matrices` as [..., features] gains an axis of size one at `missing`, counted from the end.
    spread_t(const tensor_t &matrices, int64_t missing, const dims_t &shape)
        : over(matrices.sliced(-1).unsqueezed(matrices.rank() + missing).broadcast_to(shape)),
          features(matrices.dim(-1)), feature_stride(matrices.stride(-1)) {}

    bool ignores_keys() const { return over.dim(-1) == 1 || over.stride(-1) == 0; }

    /// [outer..., keys, features]
    tensor_t with_features() const {
        tensor_t tensor = over;
        tensor.dims.push_back(features);
        tensor.strides.push_back(feature_stride);
        return tensor;
    }
};

/// The ops that lead from one value to another by their first inputs, the last one first.
indices_t path_between(const graph_t &graph, int from, int to) {
    indices_t path;
    int value = to;
    while (value != from) {
        const int producer = graph.values[value].producer;
        path.push_back(producer);
        value = graph.nodes[producer].inputs[0];
    }
    return path;
}

/// Does to the spread operand what the op does to the scores, or undoes it. Returns false if
/// strides cannot express the outcome.
bool apply_view(const context_t &context, int node, bool forwards, spread_t &operand) {
    tensor_t over = operand.over;
    over.type = (forwards ? context.output(node) : context.input(node, 0)).type;
    const std::optional<tensor_t> view =
        forwards ? view_of_input(context, node, over) : view_of_result(context, node, over);
    if (!view) return false;
    operand.over.dims = view->dims;
    operand.over.strides = view->strides;
    return true;
}

constexpr refusal_t tangled = "a reshape of the scores mixes axes that the operands keep apart";

/// Finds the queries and the keys among the operands of the first MatMul.
refusal_t describe_scores(const context_t &context, const match_t &match,
                          attention_problem_t &problem) {
    const int node = context.graph.values[match.value("scores")].producer;
    const dims_t &shape = context.output(node).dims;
    spread_t queries(left_matrix(context.op(node), context.input(node, 0)), -1, shape);
    spread_t keys(right_matrix(context.op(node), context.input(node, 1)).flipped(), -2, shape);
    const indices_t views = path_between(context.graph, match.value("scores"), problem.raw);
    for (const int view : std::views::reverse(views))
        if (!apply_view(context, view, true, queries) || !apply_view(context, view, true, keys))
            return tangled;

    // The queries are whichever operand stays the same along the axis of the softmax.
    if (!queries.ignores_keys()) std::swap(queries, keys);
    if (!queries.ignores_keys()) return "the softmax runs along a batch axis";
    problem.queries = queries.with_features().sliced(-2);
    problem.keys = keys.with_features().flipped();
    return nullptr;
}

/// Finds the values and the result at the second MatMul, and views them as the softmax would.
refusal_t describe_context(const context_t &context, const match_t &match,
                           attention_problem_t &problem) {
    const int node = context.graph.values[match.value("context")].producer;
    const op_t &op = context.op(node);
    // With the probabilities as the second operand, it is the same product transposed.
    const bool is_transposed = context.graph.nodes[node].inputs[0] != match.value("probabilities");
    const tensor_t left = left_matrix(op, context.input(node, 0));
    const tensor_t right = right_matrix(op, context.input(node, 1));
    const dims_t shape = (is_transposed ? right.flipped() : left).dims;
    const tensor_t product = is_transposed ? context.output(node).flipped() : context.output(node);
    if (!std::ranges::equal(shape.begin(), shape.end() - 1, product.dims.begin(),
                            product.dims.end() - 1))
        return "the probabilities are broadcast over the values";

    spread_t values(is_transposed ? left.flipped() : right, -2, shape);
    spread_t result(product, -1, shape);
    const indices_t views =
        path_between(context.graph, match.value("softmax"), match.value("probabilities"));
    // Whether the MatMul is handed the probabilities as [..., keys, queries].
    const bool keys_are_rows =
        is_transposed ? !op.get<bool>(attr_t::transpose_b) : op.get<bool>(attr_t::transpose_a);
    for (spread_t *operand : {&values, &result}) {
        if (keys_are_rows) operand->over = operand->over.flipped();
        for (const int view : views)
            if (!apply_view(context, view, false, *operand)) return tangled;
    }
    if (shape.back() != problem.scores.back() || !result.ignores_keys())
        return "the second MatMul sums along another axis than the softmax";
    problem.values = values.with_features();
    problem.result = result.with_features().sliced(-2);
    return nullptr;
}

/// Matrices as [outer..., their own two axes].
tensor_t over_rows(const tensor_t &matrices, const dims_t &scores) {
    dims_t shape(scores.begin(), scores.end() - 1);
    shape.insert(shape.end(), matrices.dims.end() - 2, matrices.dims.end());
    return matrices.unsqueezed(matrices.rank() - 2).broadcast_to(shape);
}

/// Does to codes, or to their parameters, what a view or a cast does to the values.
std::optional<tensor_t> apply_to_codes(const context_t &context, int node, const tensor_t &tensor) {
    const op_t &op = context.op(node);
    if (op.kind == kind_t::StaticTranspose)
        return tensor.transposed(transpose_order(op, tensor.rank()));
    dims_t from = context.input(node, 0).dims;
    dims_t to = context.output(node).dims;
    if (from == to) return tensor;
    const bool keeps_matrices =
        from.size() >= 2 && to.size() >= 2 && std::equal(from.end() - 2, from.end(), to.end() - 2);
    if (!keeps_matrices) return std::nullopt;
    // Only the batch axes are reshaped. Scales and zero points keep their own, smaller matrices.
    std::copy_n(tensor.dims.end() - 2, 2, from.end() - 2);
    std::copy_n(tensor.dims.end() - 2, 2, to.end() - 2);
    if (broadcast(tensor.dims, from) != from) return std::nullopt;
    return tensor.broadcast_to(from).reshaped(to);
}

/// Puts the codes in the place of keys or values that the match dequantizes.
refusal_t adopt_codes(const context_t &context, int product, const operand_origin_t &source,
                      const dims_t &scores, tensor_t &operand,
                      std::optional<quantization_t> &quantization) {
    if (!source.is_quantized()) return nullptr;
    const tensor_t values = right_matrix(context.op(product), context.input(product, 1));
    bool fits = context.output(product).rank() == std::ssize(scores) &&
                over_rows(values, scores).same_place(operand);
    const auto broadcasts_to = [](int64_t own, int64_t all) { return own == 1 || own == all; };
    // Takes a tensor through the ops that follow the dequantizer, and clears `fits` if it cannot.
    const auto arrange = [&](const tensor_t &given) {
        std::optional<tensor_t> tensor = given;
        for (const int node : source.ops | std::views::drop(1))
            if (tensor) tensor = apply_to_codes(context, node, *tensor);
        fits = fits && tensor &&
               std::equal(tensor->dims.begin(), tensor->dims.end() - 2, values.dims.begin(),
                          broadcasts_to);
        return fits ? over_rows(right_matrix(context.op(product), *tensor), scores) : given;
    };
    operand = arrange(context.tensors[source.value]);
    quantization = quantization_of(context, source.dequantizer());
    quantization->rearrange(arrange);
    return fits ? nullptr : "compressed keys or values are rearranged across their groups";
}

/// If the first modifier scales all scores by one number, it moves to the queries.
void split_off_scaling(const context_t &context, attention_problem_t &problem) {
    const indices_t &readers = context.graph.values[problem.raw].consumers;
    if (problem.modifiers.empty() || readers.size() != 1) return;
    const node_t &node = context.graph.nodes[readers[0]];
    const bool scores_first = node.inputs[0] == problem.raw;
    const bool is_scaling =
        node.kind() == kind_t::Multiply || (node.kind() == kind_t::Divide && scores_first);
    if (!is_scaling) return;
    const tensor_t &scale = context.tensors[node.inputs[scores_first ? 1 : 0]];
    if (scale.size() != 1) return;
    problem.scaling = readers[0];
    problem.scale = scale;
    problem.raw = node.outputs[0];
    problem.modifiers.erase(problem.modifiers.begin());
}

} // namespace

refusal_t describe_attention(const context_t &context, const match_t &match,
                             attention_problem_t &problem) {
    const graph_t &graph = context.graph;
    const int softmax = graph.values[match.value("softmax")].producer;
    problem.raw = match.value("raw");
    if (!runs_along_last_axis(context.op(softmax), context.input(softmax, 0).rank()))
        return "the softmax does not run along the last axis";
    problem.logits = graph.nodes[softmax].inputs[0];
    problem.scores = context.tensors[problem.logits].dims;
    problem.inf_as_zero = context.op(softmax).get<std::string>(attr_t::mode) == "inf_as_zero";
    if (graph.nodes[softmax].outputs.size() > 1) problem.statistics = context.output(softmax, 1);

    const int score_matmul = graph.values[match.value("scores")].producer;
    const int value_matmul = graph.values[match.value("context")].producer;
    const bool values_are_second =
        graph.nodes[value_matmul].inputs[0] == match.value("probabilities");
    const operand_origin_t keys = trace_weights(graph, match.nodes, score_matmul);
    const operand_origin_t values =
        values_are_second ? trace_weights(graph, match.nodes, value_matmul)
                          : operand_origin_t{.value = graph.nodes[value_matmul].inputs[0]};
    for (const int node : match.nodes) {
        const bool dequantizes = contains(keys.ops, node) || contains(values.ops, node);
        if (node < softmax && ops::elementwise.has(graph.nodes[node].kind()) && !dequantizes)
            problem.modifiers.push_back(node);
        if (graph.nodes[node].kind() != kind_t::MatMul) continue;
        if (graph.nodes[node].inputs.size() > 2) return "a MatMul has a bias";
        if (context.input(node, 0).rank() < 2 || context.input(node, 1).rank() < 2)
            return "a MatMul has an operand of rank 1";
        if (context.output(node).empty()) return "a product is empty";
    }
    if (context.tensors[problem.raw].dims != problem.scores)
        return "a mask would enlarge the scores";
    if (const refusal_t refusal = describe_scores(context, match, problem)) return refusal;
    if (const refusal_t refusal = describe_context(context, match, problem)) return refusal;
    if (std::max(problem.queries.dim(-1), problem.result.dim(-1)) > max_head_size)
        return "the head size is above 1024, where separate MatMuls are faster";
    if (const refusal_t refusal = adopt_codes(context, score_matmul, keys, problem.scores,
                                              problem.keys, problem.key_quantization))
        return refusal;
    if (const refusal_t refusal = adopt_codes(context, value_matmul, values, problem.scores,
                                              problem.values, problem.value_quantization))
        return refusal;
    split_off_scaling(context, problem);
    return nullptr;
}

} // namespace graft
