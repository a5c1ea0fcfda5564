#include "kernels/matmul/panels.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/assert.hpp"

namespace graft {
namespace {

/// Runs without gaps are one.
simd::lookahead_t runs_of(const std::byte *first, int64_t runs, int64_t bytes, int64_t stride) {
    if (bytes != stride) return {first, runs, bytes, stride};
    return {first, 1, runs * bytes, 0};
}

/// So many values, `stride` elements apart, with the first in the low bits.
uint32_t word_of_values(const std::byte *data, int64_t first_bit, int64_t stride, int64_t count,
                        int64_t bits) {
    static_assert(std::endian::native == std::endian::little);
    uint32_t word = 0;
    if (stride == 1 && count * bits == 32 && first_bit % 8 == 0) {
        std::memcpy(&word, data + first_bit / 8, sizeof(word));
        return word;
    }
    const uint32_t mask = (1U << bits) - 1;
    for (int64_t index = 0; index < count; ++index) {
        const int64_t bit = first_bit + index * stride * bits;
        auto value = std::to_integer<uint32_t>(data[bit >> 3]);
        if (bits > 8) value |= std::to_integer<uint32_t>(data[(bit >> 3) + 1]) << 8;
        word |= ((value >> (bit & 7)) & mask) << (index * bits);
    }
    return word;
}

} // namespace

matrix_t matrix_t::of(const tensor_t &tensor) {
    // The stride of an axis of size one means nothing, so it may as well be the convenient one.
    const auto stride = [&](int64_t axis) {
        return tensor.dim(axis) == 1 ? 1 : tensor.stride(axis);
    };
    return {tensor.type, tensor.dim(-2), tensor.dim(-1), stride(-2), stride(-1)};
}

simd::lookahead_t matrix_t::lookahead(const std::byte *corner, int64_t part_depth,
                                      int64_t part_cols) const {
    if (depth_stride == 1) return runs_of(corner, part_cols, offset(part_depth, 0), offset(0, 1));
    if (col_stride == 1) return runs_of(corner, part_depth, offset(0, part_cols), offset(1, 0));
    return {};
}

int32_t shift_of_codes(data_type_t type, data_type_t in_panel) {
    if (is_float(type) || type == in_panel) return 0;
    const int32_t half_range = 1 << (bits_of(type) - 1);
    return in_panel == dnnl_s8 ? -half_range : half_range;
}

panel_layout_t::panel_layout_t(const simd::dot_t &dot, int64_t depth, int64_t parameter_bytes)
    : element_bytes(bytes_of(dot.weights, dot.kr)) {
    const int64_t row_bytes = element_bytes * panel_cols();
    const bool has_sums = dot.arithmetic == simd::arithmetic_t::int8;
    header_bytes = round_up(has_sums ? row_bytes : parameter_bytes, row_bytes);
    const int64_t depth_unit =
        simd::is_in_blocks(dot.source) ? simd::source_block_depth : dot.step_depth();
    int64_t rows = header_bytes / row_bytes + round_up(depth, depth_unit) / dot.kr;

    // Panels are read side by side. A large power of two apart, they would share cache sets, so an
    // odd number of rows is put between them.
    const bool shares_cache_sets = rows % 256 == 0 && depth >= 1024;
    if (shares_cache_sets) rows += dot.kr == 1 ? 17 : 5;
    panel_bytes = rows * row_bytes;
}

void panel_layout_t::describe(const simd::dot_t &dot, signature_t &signature) const {
    signature.insert(signature.end(), {dot.weights, dot.kr, dot.span, header_bytes, panel_bytes});
}

void panel_layout_t::sum_columns(const simd::dot_t &dot, int64_t depth, std::byte *panel) const {
    auto *sums = reinterpret_cast<int32_t *>(panel);
    std::fill_n(panel, header_bytes, std::byte{});
    simd::word_panels_for(8, dot.span)
        .add_columns(reinterpret_cast<const uint32_t *>(panel + header_bytes),
                     ceil_div(depth, dot.kr), dot.weights == dnnl_s8, sums);
}

panel_packer_t::panel_packer_t(const matrix_t &matrix, const simd::dot_t *dot)
    : matrix_(matrix), panel_cols_(panel_cols()) {
    const bool makes_words = dot != nullptr && dot->kr > 1;
    if (makes_words) {
        panel_type_ = dot->weights;
        words_ = simd::word_panels_for(bits_of(panel_type_), dot->span);
    }
    load_ = simd::converter_for(makes_words ? dnnl_f32 : matrix.type).load;
}

void panel_packer_t::pack(const std::byte *data, int64_t first, int64_t depth, int64_t cols,
                          void *panels, int64_t panel_stride) const {
    const part_t part{data, first, depth, cols, static_cast<uint32_t *>(panels), panel_stride};
    if (panel_type_ == dnnl_f32)
        return pack_floats(matrix_, data + bytes_of(matrix_.type, first), part);
    matrix_.type == dnnl_f32 ? pack_rounded(part) : pack_words(part);
    if (matrix_.is_quantized() && matrix_.type != panel_type_) flip_signs(part);
    if (words_.pair == nullptr) return;
    for (int64_t panel = 0; panel * panel_cols_ < cols; ++panel)
        words_.pair(part.panels + panel * panel_stride, ceil_div(depth * bits_of(panel_type_), 32));
}

void panel_packer_t::pack_floats(const matrix_t &matrix, const std::byte *corner,
                                 const part_t &part) const {
    auto *panels = reinterpret_cast<float *>(part.panels);
    if (part.cols % panel_cols_ != 0) {
        float *partial_panel = panels + part.cols / panel_cols_ * part.panel_stride;
        std::fill_n(partial_panel, part.depth * panel_cols_, 0.0F);
    }
    // Contiguous rows are taken a few at a time across all panels, so that each is read in one go.
    constexpr int64_t contiguous_band = 16;
    const int64_t band = matrix.col_stride == 1 ? contiguous_band : part.depth;
    const int64_t element_bytes = bytes_of(matrix.type, 1);
    for (int64_t k = 0; k < part.depth; k += band) {
        float *panel = panels + k * panel_cols_;
        for (int64_t col = 0; col < part.cols; col += panel_cols_) {
            const std::byte *from =
                corner + (k * matrix.depth_stride + col * matrix.col_stride) * element_bytes;
            load_({.data = const_cast<std::byte *>(from),
                   .row_stride = matrix.depth_stride,
                   .col_stride = matrix.col_stride,
                   .floats = panel,
                   .floats_stride = panel_cols_,
                   .rows = std::min(band, part.depth - k),
                   .cols = std::min(panel_cols_, part.cols - col)});
            panel += part.panel_stride;
        }
    }
}

/// From f32 to pairs of bf16, through a piece of a panel in L1.
void panel_packer_t::pack_rounded(const part_t &part) const {
    constexpr int64_t band = 64;
    alignas(cache_line) uint32_t piece[band * simd::max_panel_cols];
    for (int64_t k = 0; k < part.depth; k += band) {
        const int64_t depth = std::min(band, part.depth - k);
        uint32_t *panel = part.panels + k / 2 * panel_cols_;
        for (int64_t col = 0; col < part.cols; col += panel_cols_, panel += part.panel_stride) {
            const std::byte *corner =
                part.data + bytes_of(dnnl_f32, part.first) + matrix_.offset(k, col);
            const int64_t cols = std::min(panel_cols_, part.cols - col);
            pack_floats(matrix_, corner, {.depth = depth, .cols = cols, .panels = piece});
            std::fill_n(panel, ceil_div(depth, 2) * panel_cols_, 0);
            words_.merge(reinterpret_cast<const float *>(piece), panel_cols_, depth, 0, 0, panel);
        }
    }
}

void panel_packer_t::pack_words(const part_t &part) const {
    const int64_t bits = bits_of(matrix_.type);
    const int64_t per_word = 32 / bits;
    const int64_t whole_words = part.depth / per_word;
    const std::byte *corner = part.data + part.first * bits / 8;
    const bool begins_on_byte = part.first * bits % 8 == 0;

    if (begins_on_byte && matrix_.depth_stride == 1 && matrix_.col_stride % per_word == 0 &&
        is_aligned(corner, sizeof(float))) {
        // The columns are made of whole words already, which are transposed as if they were f32.
        part_t in_words = part;
        in_words.depth = whole_words;
        pack_floats({.depth_stride = 1, .col_stride = matrix_.col_stride / per_word}, corner,
                    in_words);
        pack_by_column(part, whole_words, 0);
    } else if (begins_on_byte && matrix_.col_stride == 1 && matrix_.depth_stride * bits % 8 == 0) {
        // The rows are contiguous. A microkernel takes the whole words, which may leave a last one.
        const int64_t whole_panels = part.cols / panel_cols_;
        words_.gather(corner, matrix_.offset(1, 0), whole_words, whole_panels, part.panels,
                      part.panel_stride);
        pack_last_panel(part, corner, whole_words);
        pack_by_column(part, whole_words, 0);
    } else {
        pack_by_column(part, 0, 0);
    }
}

/// If it is partial, its rows go through a buffer where they are filled up with zeros.
void panel_packer_t::pack_last_panel(const part_t &part, const std::byte *corner,
                                     int64_t words) const {
    const int64_t bits = bits_of(matrix_.type);
    const int64_t first_col = part.cols / panel_cols_ * panel_cols_;
    const int64_t row_bits = (part.cols - first_col) * bits;
    if (row_bits == 0) return;
    if (row_bits % 8 != 0) return pack_by_column(part, 0, first_col);

    constexpr int64_t band_words = 16;
    const int64_t per_word = 32 / bits;
    const int64_t row_bytes = panel_cols_ * bits / 8;
    alignas(cache_line) std::byte band[band_words * simd::max_panel_cols * sizeof(uint32_t)] = {};
    uint32_t *panel = part.panels + first_col / panel_cols_ * part.panel_stride;
    for (int64_t word = 0; word < words; word += band_words) {
        const int64_t count = std::min(band_words, words - word);
        for (int64_t row = 0; row < count * per_word; ++row)
            std::memcpy(band + row * row_bytes,
                        corner + matrix_.offset(word * per_word + row, first_col), row_bits / 8);
        words_.gather(band, row_bytes, count, 1, panel + word * panel_cols_, part.panel_stride);
    }
}

/// Flips the top bit of each code. What fills up the last word stays zero.
void panel_packer_t::flip_signs(const part_t &part) const {
    const int64_t bits = bits_of(matrix_.type);
    const uint32_t top_bits = bits == 4 ? 0x88888888 : 0x80808080;
    const int64_t whole_words = part.depth * bits / 32;
    const int64_t last_bits = part.depth * bits % 32;
    uint32_t *panel = part.panels;
    for (int64_t col = 0; col < part.cols; col += panel_cols_, panel += part.panel_stride) {
        words_.flip(panel, whole_words, top_bits);
        if (last_bits > 0)
            words_.flip(panel + whole_words * panel_cols_, 1, top_bits >> (32 - last_bits));
    }
}

/// The words from `first_word` on, of the columns from `first_col` on, which begins a panel.
void panel_packer_t::pack_by_column(const part_t &part, int64_t first_word,
                                    int64_t first_col) const {
    const int64_t bits = bits_of(matrix_.type);
    const int64_t per_word = 32 / bits;
    const int64_t words = ceil_div(part.depth, per_word);
    if (first_word == words) return;

    for (int64_t col = first_col; col < part.cols; col += panel_cols_) {
        const int64_t lanes = std::min(panel_cols_, part.cols - col);
        uint32_t *panel = part.panels + col / panel_cols_ * part.panel_stride;
        for (int64_t word = first_word; word < words; ++word) {
            uint32_t *to = panel + word * panel_cols_;
            const int64_t k = word * per_word;
            const int64_t count = std::min(per_word, part.depth - k);
            int64_t element = part.first + k * matrix_.depth_stride + col * matrix_.col_stride;
            for (int64_t lane = 0; lane < lanes; ++lane) {
                to[lane] =
                    word_of_values(part.data, element * bits, matrix_.depth_stride, count, bits);
                element += matrix_.col_stride;
            }
            std::fill(to + lanes, to + panel_cols_, 0);
        }
    }
}

} // namespace graft
