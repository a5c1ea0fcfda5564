// MatMuls that share a source, and the elementwise ops that follow them.
#pragma once

#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/tiling.hpp"
#include "kernels/rows/program.hpp"

namespace graft {

/// Computes one tile of each product in scratch, and runs the epilogue on them while they are in
/// cache. The result is written once and never read, so it may share memory with a residual.
class matmul_kernel_t final : public kernel_base_t {
public:
    /// `nodes` are the MatMuls, what dequantizes their weights, and their epilogue, in dependency
    /// order. `source` is their common left operand as f32 [..., M, K] with contiguous rows, which
    /// hold blocks if the arithmetic is in integers.
    matmul_kernel_t(indices_t nodes, tensor_t source, arithmetic_t arithmetic)
        : nodes_(std::move(nodes)), source_(std::move(source)), arithmetic_(arithmetic) {}

    const char *name() const override;

private:
    struct weights_t {
        tensor_t tensor;
        std::shared_ptr<const decoder_t> decoder; ///< If the tensor holds codes.
        dims_t batch_strides;
        dims_t packed_batch_strides;
    };

    /// One way to do the work: with packed weights, or without.
    struct plan_t {
        small_vector_t<gemm_t, 1> gemms; ///< One for each weight.
        tiling_t tiling;
    };

    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    void execute_impl(const call_t &call) const override;

    refusal_t add_weights(const context_t &context, int product, indices_t &epilogue);
    refusal_t compile_epilogue(const context_t &context, const indices_t &products,
                               const indices_t &epilogue);
    void fold_batches(const dims_t &batches);
    plan_t make_plan(bool packed, int threads) const;
    void run_task(const plan_t &plan, const frame_t &frame, int64_t task, int worker) const;

    indices_t nodes_;
    tensor_t source_;
    arithmetic_t arithmetic_;
    small_vector_t<weights_t, 1> weights_;
    dims_t batch_dims_;
    dims_t source_batch_strides_;
    int64_t source_stride_ = 0;
    int64_t rows_ = 0;
    int64_t cols_ = 0;
    int64_t depth_ = 0;
    row_program_t epilogue_;
    plan_t direct_, cached_;
    worker_scratch_t tiles_, run_tile_, gemm_scratch_, epilogue_scratch_;
};

} // namespace graft
