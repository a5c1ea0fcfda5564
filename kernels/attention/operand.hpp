// The keys or the values of attention, as the right operand of a product.
#pragma once

#include "kernels/matmul/gemm.hpp"
#include "kernels/quantization/block_dequantizer.hpp"

namespace graft {

/// Hands out one block at a time in the form that its product reads: where the user has it,
/// decoded if it is codes, and in panels if many rows will use it. Few rows decode in registers if
/// the groups allow it, since they meet each code just once.
class attention_operand_t {
public:
    /// A part of the matrix of one group.
    struct block_t {
        int64_t group;
        range_t depth; ///< Along K of the product: features of the keys, or rows of the values.
        range_t cols;  ///< Along N.
    };

    /// What a task does with the blocks.
    struct use_t {
        int64_t depth; ///< Of the largest block.
        int64_t cols;
        int64_t rows; ///< That it multiplies each block by.
        bool packs;
        dot_operands_t operands; ///< As the graph declares them.
    };

    attention_operand_t() = default;
    /// The tensors are [groups..., depth, cols].
    attention_operand_t(const tensor_t &tensor, const std::optional<quantization_t> &quantization,
                        const use_t &use, const machine_t &machine);

    /// The scratch holds the gemm's own, the packed panels, the decoded block and the
    /// dequantizer's.
    int64_t scratch_bytes() const { return parameters_at_ + parameter_bytes_; }

    /// Runs a job whose B is a part of the block. `staged` starts as null for each block. The first
    /// job that needs it decodes and packs the whole block, and notes there where it is.
    void multiply(const frame_t &frame, const block_t &block, const block_t &part,
                  const std::byte *&staged, gemm_job_t job, std::byte *scratch) const;
    /// The memory that the block is read from, for prefetching.
    simd::lookahead_t lookahead(const frame_t &frame, const block_t &block) const;

private:
    const std::byte *corner_of(const frame_t &frame, const block_t &block) const;
    /// Returns the first element of the gemm's B.
    const std::byte *stage(const frame_t &frame, const block_t &block, std::byte *scratch) const;
    void multiply_as_weights(const frame_t &frame, const block_t &part, gemm_job_t job,
                             std::byte *scratch) const;

    tensor_t groups_; ///< The first element of each group's matrix.
    matrix_t source_; ///< One group's matrix, as the user has it.
    std::unique_ptr<const block_dequantizer_t> dequantizer_; ///< Null unless it is quantized.
    bool decodes_columns_ = false; ///< A row of the decoded block is a column of the matrix.
    bool is_like_weights_ = false; ///< The gemm takes the codes, with their groups along K.
    bool folds_into_rows_ = false; ///< Each k has parameters of its own, which go into A.
    int64_t panel_cols_ = panel_cols();
    int64_t decoded_stride_ = 0;
    std::optional<panel_packer_t> packer_;
    gemm_t gemm_;
    int64_t panels_at_ = 0;     ///< The byte of the scratch at which the packed panels begin.
    int64_t decoded_at_ = 0;    ///< Likewise for the decoded block.
    int64_t parameters_at_ = 0; ///< Likewise for the dequantizer's scales and zero points.
    int64_t parameter_bytes_ = 0;
};

} // namespace graft
