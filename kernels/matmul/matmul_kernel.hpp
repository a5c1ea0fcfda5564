// MatMuls that share a source, and the elementwise ops that follow them.
#pragma once

#include "kernels/matmul/finishing.hpp"
#include "kernels/matmul/gemm.hpp"
#include "kernels/matmul/tiling.hpp"
#include "kernels/rows/program.hpp"

namespace graft {

struct matmul_problem_t {
    /// The MatMuls, what dequantizes their weights, and their epilogue, in dependency order.
    indices_t nodes;
    /// Their common left operand as [..., M, K] with contiguous rows: floats, codes or blocks.
    tensor_t source;
    std::optional<quantization_t> source_quantization; ///< Of codes.
    small_vector_t<dot_operands_t, 1> operands;        ///< For each MatMul.
    /// Set if a lone product runs transposed. This is then its right operand, and `source` is the
    /// transpose of its weights.
    std::optional<tensor_t> swapped_source;

    struct sibling_t {
        size_t position; ///< Among the weights of them all.
        int cores;       ///< Its share, by its width.
    };
    /// Set if its tasks run in a loop that it shares with siblings.
    std::optional<sibling_t> sibling;
};

/// Computes one tile of each product in scratch, and runs the epilogue on them while they are in
/// cache. The result is written once and never read, so it may share memory with a residual.
class matmul_kernel_t final : public kernel_base_t {
public:
    /// The problem is needed until the kernel is compiled.
    explicit matmul_kernel_t(const matmul_problem_t &problem) : problem_(&problem) {}

    const char *name() const override;

private:
    friend class sibling_kernel_t;

    struct weights_t {
        origin_t origin;
        data_type_t type;
        int64_t packed_matrix_bytes = 0;
        std::shared_ptr<const code_parameters_t> parameters; ///< If they are codes.
    };

    /// Where the matrices of one of several batches are. Most products have just one.
    struct batches_t {
        dims_t dims;
        dims_t source_strides;
        std::array<dims_t, frame_t::max_packed> weight_strides;
        std::array<dims_t, frame_t::max_packed> packed_strides; ///< In whole matrices.
    };

    /// The weights as [..., K, N].
    using matrices_t = small_vector_t<tensor_t, frame_t::max_packed>;

    /// One way to do the work: with packed weights, or without.
    struct variant_t {
        bool is_packed = false;
        bool finishes_in_registers = false;
        small_vector_t<gemm_t, 1> gemms; ///< One for each weight.
        tiling_t tiling;
    };

    /// Who runs a task, in which loop.
    struct turn_t {
        int worker;
        int workers;
        bool is_last; ///< The worker has no task of its own after this one.

        turn_t(const split_t &split, int64_t task, int runner)
            : worker(runner), workers(split.workers),
              is_last(!split.has_own_task_after(task, runner)) {}
    };

    /// One for each weight.
    using tiles_t = std::array<tile_t, frame_t::max_packed>;

    // Compiling, in matmul_plan.cpp.
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override;
    refusal_t add_weights(const context_t &context, int product, const operand_origin_t &source,
                          matrices_t &matrices);
    void plan_finishing(const context_t &context, int product, const indices_t &followers,
                        const matrix_t &weights);
    void fold_batches(const matrices_t &matrices);
    gemm_problem_t gemm_problem(size_t index, const matrix_t &matrix) const;
    variant_t make_variant(const matrices_t &matrices, bool is_packed, const machine_t &machine);
    void reserve_buffers(int least_workers);

    // Executing.
    void execute_impl(const call_t &call) const override;
    const std::byte *weights_at(const variant_t &variant, const frame_t &frame, size_t index,
                                const tiling_t::tile_range_t &range) const;
    tiles_t tiles_at(const variant_t &variant, const frame_t &frame, int64_t slot) const;
    static simd::lookahead_t opening_of_next_kernel(const variant_t &variant, const frame_t &frame,
                                                    const turn_t &turn);
    void multiply(const variant_t &variant, const frame_t &frame, int64_t task,
                  const turn_t &turn) const;
    void multiply_and_finish(const variant_t &variant, size_t index, gemm_job_t job,
                             int64_t first_row, int worker) const;
    void multiply_into_result(const variant_t &variant, gemm_job_t job, int64_t first_row,
                              int worker) const;
    const float *load_bias(const gemm_job_t &job, int worker) const;
    void add_up_parts(const variant_t &variant, const frame_t &frame, int64_t tile,
                      int worker) const;
    void run_epilogue(const frame_t &frame, int worker, const tiling_t::tile_range_t &range,
                      const tiles_t &tiles) const;

    /// The error of an f32 sum grows with its length. Past `max_single_run`, K is cut into runs
    /// that are summed apart and then added up. A run is a whole number of every kind of block.
    static constexpr int64_t max_single_run = 16384;
    static constexpr int64_t run_depth = 2048;

    const matmul_problem_t *problem_;
    origin_t source_;
    small_vector_t<weights_t, 1> weights_;
    std::unique_ptr<const batches_t> batches_; ///< Null if there is one.
    /// Null unless the source is codes, and so the sums are exact.
    std::unique_ptr<const quantization_t> source_quantization_;
    size_t first_packed_ = 0; ///< Among the packed tensors of the frame.
    int64_t source_element_bytes_ = 0;
    int64_t source_stride_ = 0; ///< In bytes.
    int64_t rows_ = 0;
    int64_t cols_ = 0;
    int64_t depth_ = 0;
    bool has_several_results_ = false;
    bool has_finishing_pass_ = false; ///< The gemms take narrow sums on, as `narrow_finish_t` says.
    /// Set if the epilogue is so simple. It takes the place of the row program in a variant that
    /// finishes in registers, and in all if there is a finishing pass.
    std::unique_ptr<const finishing_t> finishing_;
    simd::converter_t bias_converter_{};
    row_program_t epilogue_;
    variant_t direct_;
    variant_t cached_; ///< Without gemms unless the weights may be packed.

    private_scratch_t tiles_;
    shared_scratch_t partial_tiles_; ///< In their place with split-K, for each task.
    private_scratch_t run_tile_;
    private_scratch_t gemm_scratch_;
    private_scratch_t column_parameters_; ///< Of a tile with exact sums.
    private_scratch_t bias_;              ///< Of a tile with `finishing_`, in f32.
    private_scratch_t epilogue_scratch_;
};

} // namespace graft
