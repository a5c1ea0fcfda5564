// Reads single columns of a product's weights, from where they lie or from their panels.
#pragma once

#include "kernels/matmul/weights_packer.hpp"

namespace graft {

class column_reader_t {
public:
    column_reader_t() = default;
    /// The panels are those that a source of this type, under this mode, is multiplied by.
    column_reader_t(const tensor_t &weights, const std::optional<quantization_t> &quantization,
                    data_type_t source, dnnl_fpmath_mode_t fpmath);

    std::unique_ptr<const packer_t> packer() const;
    int64_t scratch_bytes() const;

    /// Writes the K numbers that the column stands for. `packed` is the packer's result, or null.
    void read(const frame_t &frame, const std::byte *packed, int64_t col, float *to,
              std::byte *scratch) const;

private:
    void load_in_place(const frame_t &frame, int64_t col, float *to) const;
    void load_from_panel(const std::byte *panel, int64_t lane, float *to, std::byte *scratch) const;
    void dequantize(const simd::codes_t &codes, int64_t lane, float *values) const;

    tensor_t weights_;
    matrix_t matrix_;
    std::shared_ptr<const code_parameters_t> parameters_;
    const simd::dot_t *dot_ = nullptr;
    panel_layout_t layout_;
    int64_t panel_cols_ = panel_cols();
    simd::converter_t in_place_{};
    simd::converter_t from_panels_{};
    /// For the types that parameters can have.
    std::array<simd::converter_t, dnnl_u8 + 1> of_parameters_{};
};

} // namespace graft
