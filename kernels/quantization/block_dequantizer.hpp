// Codes that are decoded a block at a time, by a kernel that has its own use for the block.
#pragma once

#include "kernels/quantization/quantization.hpp"
#include "kernels/simd/coded_rows.hpp"

namespace graft {

class block_dequantizer_t {
public:
    /// The codes are a batch of matrices, and the parameters have that same batch.
    block_dequantizer_t(const tensor_t &codes, const quantization_t &quantization);

    int64_t scratch_bytes(int64_t rows, int64_t cols) const;
    /// `matrix` counts through the batch.
    void decode(const frame_t &frame, int64_t matrix, range_t rows, range_t cols, tile_t block,
                std::byte *scratch) const;

    /// Whether `multiply` can take blocks whose columns begin and end on panels of this width.
    bool can_multiply(int64_t panel_cols) const;
    /// In place of `decode`: runs a product of few rows, with the block as its B.
    void multiply(const frame_t &frame, int64_t matrix, range_t rows, range_t cols,
                  const simd::product_t &product, std::byte *scratch) const;

private:
    /// One of the three tensors.
    class source_t {
    public:
        explicit source_t(const tensor_t &tensor);

        const simd::converter_t &converter() const { return converter_; }
        /// Whether each row is contiguous, and begins on a byte.
        bool has_plain_rows() const;
        /// How a part of one matrix gets into `to`.
        simd::transfer_t transfer(const frame_t &frame, int64_t matrix, range_t rows, range_t cols,
                                  tile_t to) const;
        /// Asks for whole rows, if they lie in one piece.
        void prefetch(const frame_t &frame, int64_t matrix, range_t rows) const;
        /// Loads such a part densely, as it is or transposed. `spare` is as large as `to`.
        void load(const frame_t &frame, int64_t matrix, range_t rows, range_t cols, bool flips,
                  float *to, float *spare) const;

    private:
        tensor_t batches_;
        int64_t row_stride_; ///< Zero if there is one row.
        int64_t col_stride_; ///< Zero if there is one column.
        simd::converter_t converter_;
    };

    simd::grouped_t load_parameters(const frame_t &frame, int64_t matrix, range_t rows,
                                    range_t cols, bool flips, std::byte *scratch) const;

    source_t codes_;
    source_t scales_;
    std::optional<source_t> zero_points_;
    int64_t group_rows_;    ///< The rows of codes that share a scale and a zero point.
    int64_t group_cols_;    ///< Likewise the columns.
    bool flips_parameters_; ///< They are loaded in the order that they have in memory.
    simd::coded_rows_t in_registers_;
};

} // namespace graft
