// Codes that are decoded a block at a time, by a kernel that has its own use for the block.
#pragma once

#include "kernels/quantization/quantization.hpp"
#include "kernels/simd/convert.hpp"

namespace graft {

class block_dequantizer_t {
public:
    /// The codes are a batch of matrices, and the parameters have that same batch.
    block_dequantizer_t(const tensor_t &codes, const quantization_t &quantization);

    int64_t scratch_bytes(int64_t rows, int64_t cols) const;
    /// `matrix` counts through the batch.
    void decode(const frame_t &frame, int64_t matrix, range_t rows, range_t cols, tile_t block,
                std::byte *scratch) const;

private:
    /// One of the three tensors.
    class source_t {
    public:
        explicit source_t(const tensor_t &tensor);

        const simd::converter_t &converter() const { return converter_; }
        /// How a part of one matrix gets into `to`.
        simd::transfer_t transfer(const frame_t &frame, int64_t matrix, range_t rows, range_t cols,
                                  tile_t to) const;
        /// Loads such a part densely, as it is or transposed.
        void load(const frame_t &frame, int64_t matrix, range_t rows, range_t cols, bool flips,
                  float *to) const;

    private:
        tensor_t batches_;
        int64_t row_stride_; ///< Zero if there is one row.
        int64_t col_stride_; ///< Zero if there is one column.
        simd::converter_t converter_;
    };

    source_t codes_;
    source_t scales_;
    std::optional<source_t> zero_points_;
    int64_t group_rows_;    ///< The rows of codes that share a scale and a zero point.
    int64_t group_cols_;    ///< Likewise the columns.
    bool flips_parameters_; ///< They are loaded in the order that they have in memory.
};

} // namespace graft
