#include "kernels/matmul/lowering.hpp"

#include <ranges>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/matmul/matmul_kernel.hpp"
#include "kernels/matmul/rounding.hpp"
#include "kernels/matmul/sibling_kernel.hpp"
#include "kernels/matmul/small_matrices_kernel.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

/// How many values of K share a scale in quantized weights.
int64_t group_depth_of(const context_t &context, int product, const operand_origin_t &weights) {
    // The codes that share a scale, as a tensor, so that it is transposed as the weights are.
    tensor_t group = context.tensors[weights.value];
    group.dims = quantization_group(context.op(weights.dequantizer()), group.dims);
    return right_matrix(context.op(product), group).dim(-2);
}

dot_operands_t operands_of_product(const context_t &context, const indices_t &nodes, int product) {
    const operand_origin_t source = trace_source(context.graph, nodes, product);
    const operand_origin_t weights = trace_weights(context.graph, nodes, product);
    const tensor_t floats = left_matrix(context.op(product), context.input(product, 0));
    dot_operands_t operands{.source = floats.type,
                            .weights = context.tensors[weights.value].type,
                            .fpmath = context.graph.settings.fpmath};
    if (context.op(product).may_round_source) operands.fpmath = dnnl_fpmath_mode_any;
    const int64_t depth = floats.dim(-1);
    // Rounding gains nothing here, and would ruin the angles of a rotary embedding, which are the
    // outer product of positions and frequencies.
    if (depth < simd::source_block_depth / 2) operands.fpmath = dnnl_fpmath_mode_strict;
    if (!weights.is_quantized() || floats.empty()) return operands;

    const int64_t group = group_depth_of(context, product, weights);
    if (group == depth && has_exact_sums(context, source, weights, depth))
        operands.source = context.tensors[source.value].type;
    operands.groups_hold_blocks = groups_hold_blocks(depth, group);
    operands.is_worth_decoding = is_worth_decoding(floats.size() / depth, depth, group);
    return operands;
}

/// Fills in the operands, and returns the form in which all the products read their source.
simd::source_form_t choose_source_form(const context_t &context, const indices_t &products,
                                       matmul_problem_t &problem) {
    for (const int product : products)
        problem.operands.push_back(operands_of_product(context, problem.nodes, product));
    const auto form_of = [](const dot_operands_t &operands) { return choose_dot(operands).source; };
    const simd::source_form_t form = form_of(problem.operands[0]);
    const auto agrees = [&](const dot_operands_t &operands) { return form_of(operands) == form; };
    if (form != simd::source_form_t::f32 && std::ranges::all_of(problem.operands, agrees))
        return form;

    for (dot_operands_t &operands : problem.operands)
        operands = {.weights = operands.weights};
    return simd::source_form_t::f32;
}

indices_t products_among(const graph_t &graph, const indices_t &nodes) {
    indices_t products;
    for (const int node : nodes)
        if (graph.nodes[node].kind() == kind_t::MatMul) products.push_back(node);
    return products;
}

/// Replaces the matrices by a copy, unless they have that type and contiguous rows.
refusal_t stage_rows(context_t &context, kernel_list_t &kernels, data_type_t type,
                     tensor_t &matrices) {
    const tensor_t given = matrices;
    const bool has_strided_rows = given.stride(-1) != 1 && given.dim(-1) > 1;
    if (given.type == type && !has_strided_rows) return nullptr;
    matrices = context.temporary(type, given.dims);
    return emit_copy(context, kernels, given, matrices);
}

/// Otherwise each block of columns rounds it anew, which takes a matrix unit as long as the
/// product.
bool is_rounded_once_to_bf16(const dot_operands_t &operands, const tensor_t &source) {
    const simd::dot_t &dot = choose_dot(operands);
    return operands.source == dnnl_f32 && dot.is_matrix_unit() && !source.empty() &&
           source.size() / source.dim(-1) > 2 * mr;
}

/// Appends the kernels that bring the source into the form that the products read, and fills in the
/// rest of the problem. `rounded` is set if a kernel rounds it into that form.
refusal_t stage_source(context_t &context, kernel_list_t &kernels, matmul_problem_t &problem,
                       std::optional<rounded_source_t> &rounded) {
    const indices_t products = products_among(context.graph, problem.nodes);
    const auto source_of = [&](int product) {
        return left_matrix(context.op(product), context.input(product, 0));
    };
    problem.source = source_of(products[0]);
    for (const int product : products)
        if (!problem.source.same_place(source_of(product)))
            return "the products read their source differently";

    const simd::source_form_t form = choose_source_form(context, products, problem);
    const data_type_t source_type = problem.operands[0].source;
    const operand_origin_t origin = trace_source(context.graph, problem.nodes, products[0]);
    for (const int node : origin.ops)
        remove_from(problem.nodes, node);
    if (!is_float(source_type)) {
        problem.source = left_matrix(context.op(products[0]), context.tensors[origin.value]);
        problem.source_quantization = quantization_of(context, origin.dequantizer());
    } else if (origin.is_quantized()) {
        if (const refusal_t refusal = lower_rows(context, {origin.ops}, kernels)) return refusal;
    }

    const tensor_t source = problem.source;
    const bool rounds_to_bf16 = is_rounded_once_to_bf16(problem.operands[0], source);
    if (rounds_to_bf16)
        for (dot_operands_t &operands : problem.operands)
            operands.source = dnnl_bf16;
    if (simd::is_in_blocks(form) || rounds_to_bf16) {
        rounded = rounded_source_of(context, products[0], source, form);
        problem.source = blocks_of(*rounded, source.dims);
        return emit_rounding(context, kernels, source, *rounded);
    }
    return stage_rows(context, kernels, source_type, problem.source);
}

/// A few columns would leave most lanes empty, so such a product runs transposed, as a few rows.
/// That also reads a transposed source where it lies.
bool runs_transposed(const context_t &context, const match_t &match) {
    const int node = match.nodes[0];
    if (products_among(context.graph, match.nodes) != indices_t{node}) return false;
    const tensor_t source = left_matrix(context.op(node), context.input(node, 0));
    const tensor_t weights = right_matrix(context.op(node), context.input(node, 1));
    const int64_t cols = weights.dim(-1);
    const bool has_contiguous_columns = source.stride(-2) == 1 && source.dim(-1) > 1;
    // Turning the result costs less than turning a source that is several times as large.
    const int64_t most_cols = has_contiguous_columns ? std::max(2 * mr, source.dim(-1) / 4) : 4;
    if (cols > 2 * mr && choose_dot(operands_of_product(context, match.nodes, node)).kr > 1)
        return false;
    // Weights that other shapes pack may have been handed over.
    if (cols > most_cols || is_worth_packing(weights) || weights.empty()) return false;
    constexpr int64_t least_rows = 16;
    const bool has_many_rows = source.dim(-2) >= std::max(least_rows, 2 * cols);
    // Unless both sides are contiguous along it, one of them is copied, and that had best be the
    // narrow one.
    constexpr int64_t least_depth = 1024;
    const bool has_long_strided_depth = cols <= 4 && source.dim(-1) >= least_depth &&
                                        (source.stride(-1) != 1 || weights.stride(-2) != 1);
    return (has_many_rows || has_long_strided_depth) &&
           (has_contiguous_columns || source.stride(-1) == 1 || source.dim(-1) == 1);
}

refusal_t lower_transposed(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const op_t &op = context.op(match.nodes[0]);
    tensor_t right = left_matrix(op, context.input(match.nodes[0], 0)).flipped();
    right.constant = false;
    matmul_problem_t problem{.nodes = match.nodes,
                             .source = right_matrix(op, context.input(match.nodes[0], 1)).flipped(),
                             .operands = {{.weights = right.type}},
                             .swapped_source = right};
    if (const refusal_t refusal = stage_rows(context, kernels, dnnl_f32, problem.source))
        return refusal;
    return emit<matmul_kernel_t>(context, kernels, problem);
}

/// Those of the nodes that the values depend on.
indices_t ancestors_among(const graph_t &graph, const indices_t &nodes, indices_t values) {
    indices_t ancestors;
    for (const int index : std::views::reverse(nodes)) {
        const node_t &node = graph.nodes[index];
        if (!contains(values, node.outputs[0])) continue;
        values.insert(values.end(), node.inputs.begin(), node.inputs.end());
        ancestors.insert(ancestors.begin(), index);
    }
    return ancestors;
}

/// Each product keeps its own tiles and its own epilogue, and only the loop is shared.
refusal_t lower_unequal_siblings(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const graph_t &graph = context.graph;
    int64_t all_cols = 0;
    for (const int product : products_among(graph, match.nodes))
        all_cols += context.output(product).dim(-1);
    if (all_cols == 0) return "the product is empty";

    std::vector<matmul_problem_t> problems;
    size_t taken_nodes = 0;
    for (const int node : match.nodes) {
        const int result = graph.nodes[node].outputs[0];
        if (!graph.escapes(result, span_of(match.nodes))) continue;
        const int64_t cores = context.machine.cores * context.output(node).dim(-1) / all_cols;
        problems.push_back({.nodes = ancestors_among(graph, match.nodes, {result}),
                            .sibling = {{problems.size(), std::max(static_cast<int>(cores), 1)}}});
        taken_nodes += problems.back().nodes.size();
        if (products_among(graph, problems.back().nodes).size() != 1)
            return "an epilogue joins products of different widths";
    }
    if (taken_nodes != match.nodes.size()) return "an epilogue has several results";

    for (matmul_problem_t &problem : problems) {
        std::optional<rounded_source_t> rounded;
        if (const refusal_t refusal = stage_source(context, kernels, problem, rounded))
            return refusal;
        if (rounded) offer_to_producers(context, *rounded);
    }
    return emit<sibling_kernel_t>(context, kernels, std::span(problems));
}

} // namespace

refusal_t lower_matmul(context_t &context, const match_t &match, kernel_list_t &kernels) {
    if (kernel_list_t small; lower_small_matrices(context, match, small) == nullptr) {
        std::ranges::move(small, std::back_inserter(kernels));
        return nullptr;
    }
    if (runs_transposed(context, match)) return lower_transposed(context, match, kernels);

    matmul_problem_t problem{.nodes = match.nodes};
    std::optional<rounded_source_t> rounded;
    if (const refusal_t refusal = stage_source(context, kernels, problem, rounded)) return refusal;
    if (const refusal_t refusal = emit<matmul_kernel_t>(context, kernels, problem)) return refusal;
    if (rounded) offer_to_producers(context, *rounded);
    return nullptr;
}

refusal_t lower_sibling_matmuls(context_t &context, const match_t &match, kernel_list_t &kernels) {
    // With more rows a barrier is nothing beside the work, and several tiles would crowd L2.
    constexpr int64_t max_rows = 128;
    const tensor_t *first_weights = nullptr;
    bool are_alike = true;
    for (const int node : products_among(context.graph, match.nodes)) {
        const operand_origin_t source = trace_weights(context.graph, match.nodes, node);
        const tensor_t &weights = context.tensors[source.value];
        if (first_weights == nullptr) first_weights = &weights;
        const bool is_dequantized =
            !source.is_quantized() || ops::dequantizers.has(context.op(source.dequantizer()).kind);
        if (!weights.constant || !is_dequantized) return "the weights are not constants";
        are_alike &= weights.same_layout(*first_weights);
        const tensor_t &result = context.output(node);
        if (weights.rank() != 2 || result.size() > max_rows * result.dim(-1))
            return "the products are large enough to run one by one";

        // Only the weights may be computed within the match.
        const indices_t &inputs = context.graph.nodes[node].inputs;
        for (const int input : inputs) {
            const bool is_weights = input == inputs[1];
            if (!is_weights && match.has(context.graph.values[input].producer))
                return "one product needs the result of another";
        }
    }
    return (are_alike ? lower_matmul : lower_unequal_siblings)(context, match, kernels);
}

refusal_t lower_gated_mlp(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const graph_t &graph = context.graph;
    const node_t &down_product = graph.nodes[graph.values[match.value("down")].producer];

    // The first half is all that the last MatMul's source depends on, or else its codes.
    int hidden = down_product.inputs[0];
    const node_t &last_of_hidden = graph.nodes[graph.values[hidden].producer];
    if (ops::dequantizers.has(last_of_hidden.kind())) hidden = last_of_hidden.inputs[0];

    const match_t gate_and_up{.nodes = ancestors_among(graph, match.nodes, {hidden})};
    match_t down{.nodes = match.nodes};
    for (const int node : gate_and_up.nodes)
        remove_from(down.nodes, node);

    // The second half is lowered first, so that the first knows in what form to store its result.
    kernel_list_t down_kernels;
    if (const refusal_t refusal = lower_matmul(context, down, down_kernels)) return refusal;
    if (const refusal_t refusal = lower_matmul(context, gate_and_up, kernels)) return refusal;
    std::ranges::move(down_kernels, std::back_inserter(kernels));
    return nullptr;
}

} // namespace graft
