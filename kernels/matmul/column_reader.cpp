#include "kernels/matmul/column_reader.hpp"

#include <cstring>

namespace graft {

column_reader_t::column_reader_t(const tensor_t &weights,
                                 const std::optional<quantization_t> &quantization,
                                 data_type_t source, dnnl_fpmath_mode_t fpmath)
    : weights_(weights), matrix_(matrix_t::of(weights)),
      in_place_(simd::converter_for(weights.type)) {
    dot_operands_t operands{.source = source, .weights = weights.type, .fpmath = fpmath};
    if (quantization) {
        parameters_ = std::make_shared<code_parameters_t>(matrix_, *quantization);
        operands.groups_hold_blocks = groups_hold_blocks(matrix_.depth, parameters_->group());
    }
    dot_ = &choose_dot(operands);
    layout_ = panel_layout_t(*dot_, matrix_.depth, parameters_ ? parameters_->header_bytes() : 0);
    from_panels_ = simd::converter_for(dot_->weights);
    for (const data_type_t type : {dnnl_f32, dnnl_bf16, dnnl_f16, dnnl_s8, dnnl_u8})
        of_parameters_.at(type) = simd::converter_for(type);
}

std::unique_ptr<const packer_t> column_reader_t::packer() const {
    return std::make_unique<weights_packer_t>(weights_, *dot_, layout_, parameters_);
}

/// It holds the column as that would lie on its own, and afterwards the parameters.
int64_t column_reader_t::scratch_bytes() const {
    const int64_t column_bytes =
        bytes_of(dot_->weights, round_up(matrix_.depth, dot_->step_depth()));
    return std::max(column_bytes, parameters_ ? parameters_->scratch_bytes(matrix_.depth, 1) : 0);
}

void column_reader_t::read(const frame_t &frame, const std::byte *packed, int64_t col, float *to,
                           std::byte *scratch) const {
    const int64_t lane = col % panel_cols_;
    const std::byte *panel =
        packed == nullptr ? nullptr : packed + col / panel_cols_ * layout_.panel_bytes;
    if (panel == nullptr)
        load_in_place(frame, col, to);
    else
        load_from_panel(panel, lane, to, scratch);
    if (!parameters_) return;

    const bool has_header = panel != nullptr && layout_.header_bytes > 0;
    simd::codes_t codes =
        has_header ? parameters_->in_headers(panel, layout_.panel_bytes, 0)
                   : parameters_->staged({.frame = &frame}, {0, matrix_.depth}, {col, 1}, scratch);
    if (panel != nullptr) codes.shift = shift_of_codes(matrix_.type, dot_->weights);
    dequantize(codes, has_header ? lane : 0, to);
}

void column_reader_t::load_in_place(const frame_t &frame, int64_t col, float *to) const {
    const int64_t first_bit = col * matrix_.col_stride * bits_of(matrix_.type);
    in_place_.load({.data = frame.at(weights_) + first_bit / 8,
                    .col_stride = matrix_.depth_stride,
                    .floats = to,
                    .rows = 1,
                    .cols = matrix_.depth,
                    .starts_mid_byte = first_bit % 8 != 0});
}

void column_reader_t::load_from_panel(const std::byte *panel, int64_t lane, float *to,
                                      std::byte *scratch) const {
    const int64_t size = layout_.element_bytes * dot_->span;
    const std::byte *first = panel + layout_.header_bytes + lane * size;
    for (int64_t row = 0; row < ceil_div(matrix_.depth, dot_->step_depth()); ++row)
        std::memcpy(scratch + row * size, first + row * panel_cols_ * size, size);
    from_panels_.load(
        {.data = scratch, .col_stride = 1, .floats = to, .rows = 1, .cols = matrix_.depth});
}

void column_reader_t::dequantize(const simd::codes_t &codes, int64_t lane, float *values) const {
    const auto parameter = [&](const simd::parameter_panels_t &panels, int64_t group) {
        float value = 0;
        if (panels.data == nullptr) return value;
        const std::byte *element = panels.data + bytes_of(panels.type, group * panel_cols_ + lane);
        of_parameters_[panels.type].load({.data = const_cast<std::byte *>(element),
                                          .col_stride = 1,
                                          .floats = &value,
                                          .rows = 1,
                                          .cols = 1});
        return value;
    };
    for (int64_t group = 0; group * codes.group < matrix_.depth; ++group) {
        const float scale = parameter(codes.scales, group);
        const float zero = parameter(codes.zero_points, group) + static_cast<float>(codes.shift);
        const range_t own = range_t::block(group, codes.group, matrix_.depth);
#pragma omp simd
        for (int64_t k = own.begin; k < own.end(); ++k)
            values[k] = (values[k] - zero) * scale;
    }
}

} // namespace graft
