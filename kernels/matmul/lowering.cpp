#include "kernels/matmul/lowering.hpp"

#include <cmath>
#include <ranges>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/matmul/matmul_kernel.hpp"
#include "kernels/rows/rows_kernel.hpp"

namespace graft {
namespace {

/// Turns f32 rows into the blocks that integer products take.
class to_integers_kernel_t final : public kernel_base_t {
public:
    to_integers_kernel_t(const tensor_t &from, tensor_t to, arithmetic_t arithmetic, float step)
        : from_(from), rows_(from.sliced(-1)), to_(std::move(to)), arithmetic_(arithmetic),
          step_(step) {}

    const char *name() const override { return "to_integers"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        will_read(from_);
        will_write(to_);
        // A value takes about a cycle.
        const auto cycles = static_cast<double>(from_.size());
        const int workers = workers_for(cycles, context.machine.cores);
        split_ = will_run(name(), loop_t::of_items(rows_.size(), 1, cycles, workers));
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t row, int) {
            const float *from = reinterpret_cast<const float *>(frame.at(from_)) +
                                offset_of(row, rows_.dims, rows_.strides);
            const int64_t floats_per_row = to_.dim(-1);
            void *to = reinterpret_cast<float *>(frame.at(to_)) + row * floats_per_row;
            if (arithmetic_ == arithmetic_t::rounded_bytes)
                microkernels_.to_bytes(from, from_.dim(-1), static_cast<simd::byte_block_t *>(to));
            else
                microkernels_.to_pairs(from, from_.dim(-1), step_,
                                       static_cast<simd::pair_block_t *>(to));
        });
    }

    tensor_t from_;
    tensor_t rows_; ///< Where each row of `from_` starts.
    tensor_t to_;   ///< Room for the blocks, counted in floats.
    arithmetic_t arithmetic_;
    float step_; ///< For exact pairs, the scale that the source was dequantized with. Else zero.
    split_t split_;
    simd::integer_microkernels_t microkernels_ = simd::integer_microkernels_for(8);
};

/// Whether code - zero point is sure to be small enough for an integer product.
bool has_small_zero_points(const context_t &context, int node) {
    // Zero points that are an input are unknown until execute, so only their type bounds them.
    const bool has_zero_points_input = context.graph.nodes[node].inputs.size() > 2;
    if (has_zero_points_input) return context.input(node, 2).type != dnnl_s32;

    const op_t &op = context.op(node);
    if (!op.has(attr_t::zps)) return true;
    constexpr int64_t limit = 1024;
    return std::ranges::all_of(op.get<std::vector<int64_t>>(attr_t::zps),
                               [](int64_t zero) { return zero > -limit && zero < limit; });
}

/// The scale of a source that is dequantized per tensor, or zero. Dividing by it gives back the
/// integers exactly.
float step_of_source(const context_t &context, int product) {
    const int source = context.graph.nodes[product].inputs[0];
    const int node = context.graph.values[source].producer;
    if (node == no_node || context.op(node).kind != kind_t::Dequantize ||
        !has_small_zero_points(context, node))
        return 0;
    const auto &scales = context.op(node).get<std::vector<float>>(attr_t::scales);
    if (scales.size() != 1) return 0;

    // Between these, neither a dequantized value nor the scale's reciprocal leaves the normal
    // range.
    constexpr float least_scale = 1e-30F;
    constexpr float greatest_scale = 1e30F;
    const float magnitude = std::abs(scales[0]);
    return magnitude > least_scale && magnitude < greatest_scale ? scales[0] : 0;
}

/// Integer products are faster, but pairs need enough rows to pay for decoding the weights.
arithmetic_t choose_arithmetic(const context_t &context, const match_t &match,
                               const indices_t &products, const tensor_t &source) {
    if (source.empty()) return arithmetic_t::f32;
    const int64_t depth = source.dim(-1);
    bool is_exact = step_of_source(context, products[0]) != 0;
    bool suits_bytes = true;
    // The rows that one matrix of weights serves: all, unless the weights have a batch too.
    int64_t rows = source.size() / depth;
    for (const int product : products) {
        const weight_source_t weights = trace_weights(context.graph, match.nodes, product);
        if (!weights.is_quantized()) return arithmetic_t::f32;
        const tensor_t &codes = context.tensors[weights.value];
        if (codes.rank() > 2) rows = source.dim(-2);

        // The codes that share a scale, as a tensor, so that it is transposed as the weights are.
        tensor_t group = codes;
        group.dims = quantization_group(context.op(weights.dequantizer()), codes.dims);
        const int64_t group_depth = right_matrix(context.op(product), group).dim(-2);
        const bool spans_all_of_k = group_depth == depth;
        const bool splits_a_pair = group_depth % 2 != 0 && !spans_all_of_k;
        if (splits_a_pair) return arithmetic_t::f32;
        is_exact &= spans_all_of_k && has_small_zero_points(context, weights.dequantizer());
        suits_bytes &= bits_of(codes.type) == 4 && group_depth % simd::byte_block_t::depth == 0;
    }
    const bool suits_pairs = rows > simd::code_microkernels_t::max_rows;
    if (is_exact && suits_pairs) return arithmetic_t::exact_pairs;
    const bool may_round_source = context.graph.settings.fpmath == dnnl_fpmath_mode_any;
    if (!may_round_source) return arithmetic_t::f32;
    if (suits_bytes) return arithmetic_t::rounded_bytes;
    return suits_pairs ? arithmetic_t::rounded_pairs : arithmetic_t::f32;
}

} // namespace

refusal_t lower_matmul(context_t &context, const match_t &match, kernel_list_t &kernels) {
    std::optional<tensor_t> source;
    indices_t products;
    for (const int node : match.nodes) {
        if (context.op(node).kind != kind_t::MatMul) continue;
        const tensor_t left = left_matrix(context.op(node), context.input(node, 0));
        if (source && !source->same_place(left))
            return "the products read their source differently";
        source = left;
        products.push_back(node);
    }
    // The products read contiguous rows of f32, so any other source is copied first.
    const bool has_strided_rows = source->stride(-1) != 1 && source->dim(-1) > 1;
    if (source->type != dnnl_f32 || has_strided_rows) {
        const tensor_t staged = context.temporary(dnnl_f32, source->dims);
        if (const refusal_t refusal = emit_copy(context, kernels, *source, staged)) return refusal;
        source = staged;
    }

    const arithmetic_t arithmetic = choose_arithmetic(context, match, products, *source);
    if (arithmetic != arithmetic_t::f32) {
        dims_t room = source->dims;
        room.back() = source_floats(arithmetic, room.back());
        tensor_t integers = context.temporary(dnnl_f32, room);
        const float step =
            arithmetic == arithmetic_t::exact_pairs ? step_of_source(context, products[0]) : 0;
        emit<to_integers_kernel_t>(context, kernels, *source, integers, arithmetic, step);
        // The products see the shape of the source, with the strides of the blocks.
        integers.dims = source->dims;
        source = integers;
    }
    return emit<matmul_kernel_t>(context, kernels,
                                 matmul_problem_t{match.nodes, *source, arithmetic});
}

refusal_t lower_sibling_matmuls(context_t &context, const match_t &match, kernel_list_t &kernels) {
    // With more rows a barrier is nothing beside the work, and several tiles would crowd L2.
    constexpr int64_t max_rows = 128;
    const tensor_t *first_weights = nullptr;
    for (const int node : match.nodes) {
        if (context.op(node).kind != kind_t::MatMul) continue;
        const weight_source_t source = trace_weights(context.graph, match.nodes, node);
        const tensor_t &weights = context.tensors[source.value];
        if (first_weights == nullptr) first_weights = &weights;
        const bool is_dequantized =
            !source.is_quantized() || ops::dequantizers.has(context.op(source.dequantizer()).kind);
        if (!weights.constant || !is_dequantized || !weights.same_layout(*first_weights))
            return "the weights are not constants of one type and shape";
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
    return lower_matmul(context, match, kernels);
}

refusal_t lower_gated_mlp(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const graph_t &graph = context.graph;
    const node_t &down_product = graph.nodes[graph.values[match.value("down")].producer];

    // The first half is all that the last MatMul's source depends on.
    match_t gate_and_up;
    match_t down;
    indices_t needed_values = {down_product.inputs[0]};
    for (const int index : std::views::reverse(match.nodes)) {
        const node_t &node = graph.nodes[index];
        const bool is_needed = contains(needed_values, node.outputs[0]);
        if (is_needed)
            needed_values.insert(needed_values.end(), node.inputs.begin(), node.inputs.end());
        indices_t &half = is_needed ? gate_and_up.nodes : down.nodes;
        half.insert(half.begin(), index);
    }
    if (const refusal_t refusal = lower_matmul(context, gate_and_up, kernels)) return refusal;
    return lower_matmul(context, down, kernels);
}

} // namespace graft
