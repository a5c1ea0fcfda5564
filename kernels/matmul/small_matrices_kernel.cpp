#include "kernels/matmul/small_matrices_kernel.hpp"

#include "graph/shapes.hpp"
#include "kernels/matmul/epilogue.hpp"
#include "kernels/matmul/panels.hpp"
#include "kernels/rows/rows_kernel.hpp"
#include "kernels/simd/small_matrices.hpp"

namespace graft {
namespace {

class small_matrices_kernel_t final : public kernel_base_t {
public:
    /// The operands are in f32, as [..., M, K] and [..., K, N].
    small_matrices_kernel_t(tensor_t a, tensor_t b, product_epilogue_t epilogue)
        : a_(std::move(a)), b_(std::move(b)), nodes_(std::move(epilogue)) {}

    const char *name() const override { return "small_matmuls"; }

private:
    refusal_t compile_impl(const context_t &context) override {
        if (const refusal_t refusal = compile_epilogue(context, nodes_, epilogue_)) return refusal;
        will_read(a_);
        will_read(b_);
        will_access(epilogue_.reads(), epilogue_.writes());

        batches_ = broadcast(a_.batches().dims, b_.batches().dims).value();
        a_strides_ = a_.batches().broadcast_to(batches_).strides;
        b_strides_ = b_.batches().broadcast_to(batches_).strides;
        merge_axes(batches_, std::array{&a_strides_, &b_strides_});

        // About a cycle for each multiply-add of a vector, and some to copy B and to store C.
        const int64_t rows = a_.dim(-2);
        const int64_t vectors = ceil_div(b_.dim(-1), panel_cols() / 2);
        const auto cycles =
            static_cast<double>(product(batches_) * (rows + 1) * (a_.dim(-1) + 4) * vectors);
        const int workers = workers_for(cycles, context.machine.cores);
        const int64_t matrix_floats = rows * b_.dim(-1);
        const int64_t in_l1 = std::max<int64_t>(context.machine.l1_floats() / 2 / matrix_floats, 1);
        task_matrices_ = std::min(in_l1, ceil_div(product(batches_), tasks_for(workers)));
        split_ =
            will_run(name(), loop_t::of_items(product(batches_), task_matrices_, cycles, workers));
        tile_ = reserve_private(bytes_of(dnnl_f32, task_matrices_ * matrix_floats + panel_cols()),
                                workers);
        epilogue_scratch_ = reserve_private(epilogue_.scratch_bytes(), workers);
        return nullptr;
    }

    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        return unshared(epilogue_.inplace_pairs());
    }

    void execute_impl(const call_t &call) const override {
        call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
            multiply(frame, range_t::block(task, task_matrices_, product(batches_)), worker);
        });
    }

    void multiply(const frame_t &frame, range_t matrices, int worker) const {
        const int64_t rows = a_.dim(-2);
        const int64_t cols = b_.dim(-1);
        const tile_t tile{tile_.in<float>(frame.scratch, worker), cols};
        // Matrices are evenly spaced along the last batch axis.
        for (int64_t first = matrices.begin; first < matrices.end();) {
            const auto operand = [&](const tensor_t &tensor, const dims_t &strides) {
                const auto *data = reinterpret_cast<const float *>(frame.at(tensor));
                return simd::strided_matrices_t{.data = data + offset_of(first, batches_, strides),
                                                .matrix_stride = strides.back(),
                                                .row_stride = tensor.stride(-2),
                                                .col_stride = tensor.stride(-1)};
            };
            const int64_t count =
                std::min(matrices.end() - first, batches_.back() - first % batches_.back());
            microkernel_({.a = operand(a_, a_strides_),
                          .b = operand(b_, b_strides_),
                          .c = tile.data + (first - matrices.begin) * rows * cols,
                          .count = count,
                          .rows = rows,
                          .cols = cols,
                          .depth = a_.dim(-1)});
            first += count;
        }
        epilogue_.run(frame, epilogue_scratch_.in(frame.scratch, worker),
                      {matrices.begin * rows, matrices.size * rows}, {0, cols}, {&tile, 1});
    }

    tensor_t a_;
    tensor_t b_;
    product_epilogue_t nodes_;
    dims_t batches_;
    dims_t a_strides_;
    dims_t b_strides_;
    simd::small_multiplier_t microkernel_ = simd::small_multiplier();
    row_program_t epilogue_;
    int64_t task_matrices_ = 0;
    split_t split_;
    private_scratch_t tile_;
    private_scratch_t epilogue_scratch_;
};

/// Whether a GEMM would spend more on setting each product up than on its arithmetic.
bool are_many_and_tiny(const tensor_t &a, const tensor_t &b) {
    constexpr int64_t least_matrices = 16;
    constexpr int64_t most_vector_terms = 8192;
    const int64_t vector_terms = a.dim(-2) * a.dim(-1) * ceil_div(b.dim(-1), panel_cols() / 2);
    return !a.empty() && !b.empty() && b.batches().size() >= least_matrices &&
           a.dim(-1) <= simd::small_products_t::max_depth && vector_terms <= most_vector_terms;
}

} // namespace

refusal_t lower_small_matrices(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const int node = match.nodes[0];
    const op_t &op = context.op(node);
    const auto is_product = [&](int each) { return context.op(each).kind == kind_t::MatMul; };
    if (!is_product(node) || std::ranges::count_if(match.nodes, is_product) > 1)
        return "it is no lone product of floats";
    // Constant weights may exist only in the panels that other shapes have packed them into.
    if (context.input(node, 1).constant || context.input(node, 0).rank() < 2)
        return "it is no product of two batches";
    std::array operands = {left_matrix(op, context.input(node, 0)),
                           right_matrix(op, context.input(node, 1))};
    if (!are_many_and_tiny(operands[0], operands[1])) return "the matrices are not tiny";

    for (tensor_t &operand : operands) {
        if (operand.type == dnnl_f32) continue;
        tensor_t widened = context.temporary(dnnl_f32, operand.dims);
        widened.strides = strides_in_order(operand.dims, operand.memory_order());
        if (const refusal_t refusal = emit_copy(context, kernels, operand, widened)) return refusal;
        operand = widened;
    }
    const product_epilogue_t epilogue{.nodes = match.nodes,
                                      .products = {node},
                                      .followers = {match.nodes.begin() + 1, match.nodes.end()}};
    return emit<small_matrices_kernel_t>(context, kernels, operands[0], operands[1], epilogue);
}

} // namespace graft
