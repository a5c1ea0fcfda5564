// The keys or the values of attention, as the right operand of a product.
#pragma once

#include "kernels/matmul/gemm.hpp"
#include "kernels/quantization/block_dequantizer.hpp"

namespace graft {

/// Hands out one block at a time in the form that its product reads: where the user has it,
/// decoded if it is codes, and in panels if many rows will use it.
class attention_operand_t {
public:
    /// A part of the matrix of one group.
    struct block_t {
        int64_t group;
        range_t depth; ///< Along K of the product: features of the keys, or rows of the values.
        range_t cols;  ///< Along N.
    };

    attention_operand_t() = default;
    /// The tensors are [groups..., depth, cols], and a block is at most `depth` by `cols`. A task
    /// multiplies each block by `rows` rows.
    attention_operand_t(const tensor_t &tensor, const std::optional<quantization_t> &quantization,
                        int64_t depth, int64_t cols, int64_t rows, bool packs,
                        const machine_t &machine);

    const gemm_t &gemm() const { return gemm_; }
    /// The scratch holds the packed panels or the gemm's own scratch, then the decoded block, then
    /// the dequantizer's scratch.
    int64_t scratch_bytes() const { return parameters_at_ + parameter_bytes_; }

    /// Decodes and packs the block as needed. Returns the first element of the gemm's B.
    const std::byte *stage(const frame_t &frame, const block_t &block, std::byte *scratch) const;
    /// The memory that the block is read from, for prefetching.
    simd::lookahead_t lookahead(const frame_t &frame, const block_t &block) const;

private:
    const std::byte *corner_of(const frame_t &frame, const block_t &block) const;

    tensor_t groups_; ///< The first element of each group's matrix.
    matrix_t source_; ///< One group's matrix, as the user has it.
    std::unique_ptr<const block_dequantizer_t> dequantizer_; ///< Null unless it is quantized.
    bool decodes_columns_ = false; ///< A row of the decoded block is a column of the matrix.
    int64_t decoded_stride_ = 0;
    std::optional<panel_packer_t> packer_;
    gemm_t gemm_;
    int64_t decoded_at_ = 0;    ///< The byte of the scratch at which the decoded block begins.
    int64_t parameters_at_ = 0; ///< Likewise for the dequantizer's scales and zero points.
    int64_t parameter_bytes_ = 0;
};

} // namespace graft
