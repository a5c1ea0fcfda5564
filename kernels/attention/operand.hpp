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
        range_t depth;
        range_t cols;
    };

    attention_operand_t() = default;
    /// The tensors are [groups..., depth, cols], and a block is at most `depth` by `cols`.
    attention_operand_t(const tensor_t &tensor, const std::optional<quantization_t> &quantization,
                        int64_t depth, int64_t cols, int64_t rows, bool packs,
                        const machine_t &machine);

    const gemm_t &gemm() const { return gemm_; }
    /// The gemm's own scratch comes first.
    int64_t scratch_bytes() const { return parameters_at_ + parameter_bytes_; }

    /// Returns the corner of the gemm's B.
    const std::byte *stage(const frame_t &frame, const block_t &block, std::byte *scratch) const;
    simd::lookahead_t lookahead(const frame_t &frame, const block_t &block) const;

private:
    const std::byte *corner_of(const frame_t &frame, const block_t &block) const;

    tensor_t groups_;
    matrix_t source_;
    std::unique_ptr<const block_dequantizer_t> dequantizer_;
    bool decodes_columns_ = false; ///< A row of the decoded block is a column of the matrix.
    int64_t decoded_stride_ = 0;
    std::optional<panel_packer_t> packer_;
    gemm_t gemm_;
    int64_t decoded_at_ = 0, parameters_at_ = 0, parameter_bytes_ = 0;
};

} // namespace graft
