#include "kernels/matmul/code_parameters.hpp"

namespace graft {
namespace {

/// Parameters for smaller groups would take more room in a header than the codes do.
constexpr int64_t least_packed_group = 16;

matrix_t broadcast_matrix(const tensor_t &tensor, int64_t cols) {
    matrix_t matrix = matrix_t::of(tensor);
    if (matrix.depth == 1) matrix.depth_stride = 0;
    if (matrix.cols == 1 && cols > 1) matrix.col_stride = 0;
    return matrix;
}

} // namespace

code_parameters_t::parameter_t::parameter_t(const tensor_t &tensor, int64_t cols)
    : tensor_(tensor), matrix_(broadcast_matrix(tensor, cols)),
      cols_per_element_(matrix_.cols == 1 ? 1 : cols / matrix_.cols),
      converter_(simd::converter_for(tensor.type)) {}

data_type_t code_parameters_t::parameter_t::packed_type() const {
    switch (matrix_.type) {
    case dnnl_u4: return dnnl_u8;
    case dnnl_s4: return dnnl_s8;
    case dnnl_s32: return dnnl_f32;
    default: return matrix_.type;
    }
}

int64_t code_parameters_t::parameter_t::first_element_of(int64_t matrix) const {
    if (matrix == 0) return 0;
    const tensor_t batches = tensor_.batches();
    return offset_of(matrix, batches.dims, batches.strides);
}

void code_parameters_t::parameter_t::read(const frame_t &frame, int64_t matrix, range_t groups,
                                          range_t cols, float *panels, float *scratch) const {
    const int64_t bits = bits_of(matrix_.type);
    const int64_t panel_stride = groups.size * panel_cols_;
    const int64_t floats = groups.size * round_up(cols.size, panel_cols_);
    const int64_t corner = first_element_of(matrix) + groups.begin * matrix_.depth_stride;
    // Loads the part whose corner is the first group of that column.
    const auto load_from = [&](int64_t col, simd::transfer_t transfer) {
        const int64_t element = corner + col / cols_per_element_ * matrix_.col_stride;
        transfer.data = frame.at(tensor_) + element * bits / 8;
        transfer.starts_mid_byte = element * bits % 8 != 0;
        converter_.load(transfer);
    };

    if (bits == 4 && matrix_.depth_stride == 1 && cols_per_element_ == 1) {
        // Nibbles load in vectors only in the order that they have, so they are transposed as f32.
        // Columns without gaps between them are one run.
        const int64_t runs = matrix_.col_stride == groups.size ? 1 : cols.size;
        load_from(cols.begin, {.row_stride = matrix_.col_stride,
                               .col_stride = 1,
                               .floats = scratch,
                               .floats_stride = groups.size,
                               .rows = runs,
                               .cols = groups.size * cols.size / runs});
        panel_packer_t({.depth_stride = 1, .col_stride = groups.size})
            .pack(reinterpret_cast<const std::byte *>(scratch), 0, groups.size, cols.size, panels,
                  panel_stride);
        return;
    }

    // The panels of a single group make a plain vector.
    const int64_t longest_piece = groups.size == 1 ? cols.size : panel_cols_;
    if (cols.size % panel_cols_ != 0)
        std::fill_n(panels + floats - panel_stride, panel_stride, 0.0F);
    for (int64_t col = 0; col < cols.size;) {
        // As far as the panel goes, and a group of columns if there are such.
        int64_t count = std::min(longest_piece - col % longest_piece, cols.size - col);
        if (cols_per_element_ > 1)
            count = std::min(count, cols_per_element_ - (cols.begin + col) % cols_per_element_);
        load_from(cols.begin + col,
                  {.row_stride = matrix_.depth_stride,
                   .col_stride = cols_per_element_ > 1 ? 0 : matrix_.col_stride,
                   .floats = panels + col / panel_cols_ * panel_stride + col % panel_cols_,
                   .floats_stride = panel_cols_,
                   .rows = groups.size,
                   .cols = count});
        col += count;
    }
    if (matrix_.type == dnnl_s32) convert_s32({panels, static_cast<size_t>(floats)});
}

void code_parameters_t::parameter_t::pack(const frame_t &frame, int64_t groups, range_t cols,
                                          std::byte *to) const {
    // So many groups at a time go through f32 in L1.
    constexpr int64_t band = 64;
    alignas(cache_line) float values[band * simd::max_panel_cols];
    alignas(cache_line) float scratch[band * simd::max_panel_cols];
    const simd::converter_t narrowing = simd::converter_for(packed_type());
    for (int64_t index = 0; index * band < groups; ++index) {
        const range_t part = range_t::block(index, band, groups);
        read(frame, 0, part, cols, values, scratch);
        narrowing.store({.data = to + bytes_of(packed_type(), part.begin * panel_cols_),
                         .col_stride = 1,
                         .floats = values,
                         .rows = 1,
                         .cols = part.size * panel_cols_});
    }
}

void code_parameters_t::parameter_t::prefetch(const frame_t &frame, int64_t matrix,
                                              range_t cols) const {
    const bool is_one_piece = matrix_.depth_stride <= 1 && matrix_.col_stride == matrix_.depth;
    if (!is_one_piece || cols_per_element_ > 1) return;
    const std::byte *first = frame.at(tensor_) + bytes_of(matrix_.type, first_element_of(matrix));
    const int64_t end = matrix_.offset(0, std::min(cols.end(), matrix_.cols));
    for (int64_t byte = matrix_.offset(0, cols.begin); byte < end; byte += cache_line)
        __builtin_prefetch(first + byte, 0, 2);
}

code_parameters_t::code_parameters_t(const matrix_t &codes, const quantization_t &quantization)
    : codes_(codes), scales_(quantization.scales, codes.cols),
      groups_(quantization.scales.dim(-2)) {
    bool are_constant = quantization.scales.constant;
    if (quantization.zero_points) {
        zero_points_.emplace(*quantization.zero_points, codes.cols);
        groups_ = std::max(groups_, quantization.zero_points->dim(-2));
        are_constant &= quantization.zero_points->constant;
    }
    // A single group may as well end on a whole word, and on a whole block of A.
    group_ = groups_ == 1 ? round_up(codes.depth, simd::source_block_depth) : codes.depth / groups_;

    // One group is a vector, which is read just as fast where it is.
    if (are_constant && groups_ > 1 && group_ >= least_packed_group)
        header_bytes_ = packed_bytes(scales_) + (zero_points_ ? packed_bytes(*zero_points_) : 0);
}

int64_t code_parameters_t::packed_bytes(const parameter_t &parameter) const {
    return bytes_of(parameter.packed_type(), groups_ * panel_cols_);
}

small_vector_t<tensor_t, 1> code_parameters_t::packed_sources() const {
    if (header_bytes_ == 0) return {};
    if (!zero_points_) return {scales_.tensor()};
    return {scales_.tensor(), zero_points_->tensor()};
}

void code_parameters_t::pack_header(const frame_t &frame, int64_t first_col,
                                    std::byte *header) const {
    const range_t cols = {first_col, std::min(panel_cols_, codes_.cols - first_col)};
    scales_.pack(frame, groups_, cols, header);
    if (zero_points_) zero_points_->pack(frame, groups_, cols, header + packed_bytes(scales_));
}

simd::codes_t code_parameters_t::in_headers(const std::byte *header, int64_t panel_bytes,
                                            int64_t k) const {
    const auto panels_at = [&](const std::byte *first, const parameter_t &parameter) {
        const data_type_t type = parameter.packed_type();
        return simd::parameter_panels_t{.data = first + bytes_of(type, k / group_ * panel_cols_),
                                        .panel_bytes = panel_bytes,
                                        .type = type};
    };
    simd::codes_t codes{.scales = panels_at(header, scales_),
                        .group = group_,
                        .phase = k % group_,
                        .header_bytes_per_group = header_bytes_ / groups_};
    if (zero_points_) codes.zero_points = panels_at(header + packed_bytes(scales_), *zero_points_);
    return codes;
}

int64_t code_parameters_t::scratch_bytes(int64_t kc, int64_t nc) const {
    // A block may begin and end inside a group.
    const int64_t most_groups = std::min({kc, kc / group_ + 2, groups_});
    // The scales, the zero points, and either on its way in.
    constexpr int64_t matrices = 3;
    return bytes_of(dnnl_f32, matrices * most_groups * round_up(nc, panel_cols_));
}

simd::codes_t code_parameters_t::staged(const parameter_place_t &place, range_t k, range_t cols,
                                        std::byte *scratch) const {
    const frame_t &frame = *place.frame;
    k.begin += place.first_k;
    cols.begin += place.first_col;
    const range_t groups = groups_of(k, group_);
    const int64_t floats = groups.size * round_up(cols.size, panel_cols_);
    auto *const first = reinterpret_cast<float *>(scratch);
    const auto stage = [&](const parameter_t &parameter, float *panels) {
        parameter.read(frame, place.matrix, groups, cols, panels, first + 2 * floats);
        // The microkernel prefetches the next block's codes, and knows nothing of its parameters.
        if (k.end() == codes_.depth)
            parameter.prefetch(frame, place.matrix, {cols.end(), cols.size});
        return simd::parameter_panels_t{.data = reinterpret_cast<const std::byte *>(panels),
                                        .panel_bytes =
                                            bytes_of(dnnl_f32, groups.size * panel_cols_),
                                        .type = dnnl_f32};
    };
    simd::codes_t codes{
        .scales = stage(scales_, first), .group = group_, .phase = k.begin % group_};
    if (zero_points_) codes.zero_points = stage(*zero_points_, first + floats);
    return codes;
}

} // namespace graft
