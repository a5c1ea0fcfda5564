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
            void *to = reinterpret_cast<float *>(frame.at(to_)) + row * to_.dim(-1);
            if (arithmetic_ == arithmetic_t::rounded_bytes)
                microkernels_.to_bytes(from, from_.dim(-1), static_cast<simd::byte_block_t *>(to));
            else
                microkernels_.to_pairs(from, from_.dim(-1), step_,
                                       static_cast<simd::pair_block_t *>(to));
        });
    }

    tensor_t from_, rows_, to_;
    arithmetic_t arithmetic_;
    float step_;
    split_t split_;
    simd::integer_microkernels_t microkernels_ = simd::integer_microkernels_for(8);
};

/// Whether code - zero point is sure to be small enough for an integer product.
bool has_small_zero_points(const context_t &context, int node) {
    const op_t &op = context.op(node);
    if (context.graph.nodes[node].inputs.size() > 2) return context.input(node, 2).type != dnnl_s32;
    return !op.has(attr_t::zps) ||
           std::ranges::all_of(op.get<std::vector<int64_t>>(attr_t::zps),
                               [](int64_t zero) { return zero > -1024 && zero < 1024; });
}

/// The scale of a source that is dequantized per tensor, or zero. Dividing by it gives back the
/// integers exactly.
float step_of_source(const context_t &context, int product) {
    const int node = context.graph.values[context.graph.nodes[product].inputs[0]].producer;
    if (node == no_node || context.op(node).kind != kind_t::Dequantize ||
        !has_small_zero_points(context, node))
        return 0;
    const auto &scales = context.op(node).get<std::vector<float>>(attr_t::scales);
    return scales.size() == 1 && std::abs(scales[0]) > 1e-30F && std::abs(scales[0]) < 1e30F
               ? scales[0]
               : 0;
}

/// Integer products are faster, but pairs need enough rows to pay for decoding the weights.
arithmetic_t choose_arithmetic(const context_t &context, const match_t &match,
                               const indices_t &products, const tensor_t &source) {
    if (source.empty()) return arithmetic_t::f32;
    const int64_t depth = source.dim(-1);
    bool is_exact = step_of_source(context, products[0]) != 0;
    bool suits_bytes = true;
    int64_t rows = source.size() / depth;
    for (const int product : products) {
        const weight_source_t weights = trace_weights(context.graph, match.nodes, product);
        if (!weights.is_quantized()) return arithmetic_t::f32;
        tensor_t group = context.tensors[weights.value];
        if (group.rank() > 2) rows = source.dim(-2);
        group.dims = quantization_group(context.op(weights.dequantizer()), group.dims);
        const int64_t along_k = right_matrix(context.op(product), group).dim(-2);
        if (along_k % 2 != 0 && along_k != depth) return arithmetic_t::f32;
        is_exact &= along_k == depth && has_small_zero_points(context, weights.dequantizer());
        suits_bytes &= bits_of(group.type) == 4 && along_k % simd::byte_block_t::depth == 0;
    }
    const bool suits_pairs = rows > simd::code_microkernels_t::max_rows;
    if (is_exact && suits_pairs) return arithmetic_t::exact_pairs;
    if (context.graph.settings.fpmath != dnnl_fpmath_mode_any) return arithmetic_t::f32;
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
    if (source->type != dnnl_f32 || (source->stride(-1) != 1 && source->dim(-1) > 1)) {
        const tensor_t staged = context.temporary(dnnl_f32, source->dims);
        if (const refusal_t refusal = emit_copy(context, kernels, *source, staged)) return refusal;
        source = staged;
    }

    const arithmetic_t arithmetic = choose_arithmetic(context, match, products, *source);
    if (arithmetic != arithmetic_t::f32) {
        dims_t room = source->dims;
        room.back() = source_floats(arithmetic, room.back());
        tensor_t integers = context.temporary(dnnl_f32, room);
        emit<to_integers_kernel_t>(
            context, kernels, *source, integers, arithmetic,
            arithmetic == arithmetic_t::exact_pairs ? step_of_source(context, products[0]) : 0);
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
        if (weights.rank() != 2 ||
            context.output(node).size() > max_rows * context.output(node).dim(-1))
            return "the products are large enough to run one by one";
        for (const int input : context.graph.nodes[node].inputs)
            if (input != context.graph.nodes[node].inputs[1] &&
                match.has(context.graph.values[input].producer))
                return "one product needs the result of another";
    }
    return lower_matmul(context, match, kernels);
}

refusal_t lower_gated_mlp(context_t &context, const match_t &match, kernel_list_t &kernels) {
    // The first half is all that the last MatMul's source depends on.
    const graph_t &graph = context.graph;
    indices_t needed = {graph.nodes[graph.values[match.value("down")].producer].inputs[0]};
    match_t first, second;
    for (const int node : std::views::reverse(match.nodes)) {
        const node_t &found = graph.nodes[node];
        const bool is_needed = contains(needed, found.outputs[0]);
        if (is_needed) needed.insert(needed.end(), found.inputs.begin(), found.inputs.end());
        indices_t &half = is_needed ? first.nodes : second.nodes;
        half.insert(half.begin(), node);
    }
    if (const refusal_t refusal = lower_matmul(context, first, kernels)) return refusal;
    return lower_matmul(context, second, kernels);
}

} // namespace graft
