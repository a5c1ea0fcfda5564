// The scales and zero points of quantized weights, on their way to the microkernels.
#pragma once

#include "kernels/matmul/panels.hpp"
#include "kernels/quantization/quantization.hpp"
#include "kernels/simd/codes.hpp"

namespace graft {

/// Where the B of a job lies among the parameters, in one execute.
struct parameter_place_t {
    const frame_t *frame = nullptr;
    int64_t matrix = 0; ///< Counts through the batch, if the parameters have one.
    int64_t first_k = 0;
    int64_t first_col = 0;
};

/// Constant ones are packed into the header of each panel of codes. Others are read afresh for each
/// block, so they may vary while the codes are cached.
class code_parameters_t {
public:
    /// The parameters are oriented like the codes, as [..., K, N]. Only a single matrix is ever
    /// packed.
    code_parameters_t(const matrix_t &codes, const quantization_t &quantization);

    /// So many values of K share a scale and a zero point.
    int64_t group() const { return group_; }
    bool has_zero_points() const { return zero_points_.has_value(); }

    /// Of one panel. Zero unless the parameters are packed with the codes.
    int64_t header_bytes() const { return header_bytes_; }
    /// The tensors that the headers are made from.
    small_vector_t<tensor_t, 1> packed_sources() const;
    /// For the panel that begins at this column.
    void pack_header(const frame_t &frame, int64_t first_col, std::byte *header) const;
    /// For a block that begins at `k`, given the header of its first panel.
    simd::codes_t in_headers(const std::byte *header, int64_t panel_bytes, int64_t k) const;

    int64_t scratch_bytes(int64_t kc, int64_t nc) const;
    /// Reads those of a block from where the user has them, into panels of f32.
    simd::codes_t staged(const parameter_place_t &place, range_t k, range_t cols,
                         std::byte *scratch) const;

private:
    /// Scales or zero points, as a matrix with a row for each group along K.
    class parameter_t {
    public:
        parameter_t(const tensor_t &tensor, int64_t cols);

        const tensor_t &tensor() const { return tensor_; }
        /// What holds them exactly in a header.
        data_type_t packed_type() const;
        /// Into f32 panels, `groups.size` rows each. `scratch` is as large as they are.
        void read(const frame_t &frame, int64_t matrix, range_t groups, range_t cols, float *panels,
                  float *scratch) const;
        /// All groups of one panel, in the packed type.
        void pack(const frame_t &frame, int64_t groups, range_t cols, std::byte *to) const;
        /// All groups of those columns, where they lie in one piece.
        void prefetch(const frame_t &frame, int64_t matrix, range_t cols) const;

    private:
        int64_t first_element_of(int64_t matrix) const;

        tensor_t tensor_;
        matrix_t matrix_;
        int64_t cols_per_element_;
        int64_t panel_cols_ = panel_cols();
        simd::converter_t converter_;
    };

    /// Of all groups of one panel.
    int64_t packed_bytes(const parameter_t &parameter) const;

    matrix_t codes_;
    parameter_t scales_;
    std::optional<parameter_t> zero_points_;
    int64_t panel_cols_ = panel_cols();
    int64_t groups_;
    int64_t group_;
    int64_t header_bytes_ = 0;
};

} // namespace graft
