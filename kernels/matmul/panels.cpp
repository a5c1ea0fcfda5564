#include "kernels/matmul/panels.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/assert.hpp"
#include "kernels/simd/microkernels.hpp"

namespace graft {
namespace {

/// Runs without gaps are one.
simd::lookahead_t runs_of(const std::byte *first, int64_t runs, int64_t bytes, int64_t stride) {
    if (bytes != stride) return {first, runs, bytes, stride};
    return {first, 1, runs * bytes, 0};
}

/// So many codes, `stride` elements apart, with the first in the low bits.
uint32_t word_of_codes(const std::byte *data, int64_t first_bit, int64_t stride, int64_t count,
                       int64_t bits) {
    static_assert(std::endian::native == std::endian::little);
    uint32_t word = 0;
    if (stride == 1 && count * bits == 32 && first_bit % 8 == 0) {
        std::memcpy(&word, data + first_bit / 8, sizeof(word));
        return word;
    }
    const uint32_t mask = (1U << bits) - 1;
    for (int64_t code = 0; code < count; ++code) {
        const int64_t bit = first_bit + code * stride * bits;
        const auto byte = std::to_integer<uint32_t>(data[bit >> 3]);
        const uint32_t value = (byte >> (bit & 7)) & mask;
        word |= value << (code * bits);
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

int64_t panel_cols() {
    return simd::microkernels_for(dnnl_f32).panel_cols;
}

int64_t packed_depth(data_type_t type, int64_t depth) {
    // A row of a panel has one float of each column, or one word of its codes.
    const int64_t k_per_row = is_float(type) ? 1 : 32 / bits_of(type);
    const int64_t rows = ceil_div(depth, k_per_row);
    // Panels are read side by side. A large power of two apart, they would share cache sets, so an
    // odd number of rows is put between them.
    const bool shares_cache_sets = depth >= 1024 && rows % 256 == 0;
    if (!shares_cache_sets) return rows * k_per_row;
    const int64_t padding_rows = is_float(type) ? 17 : 5;
    return (rows + padding_rows) * k_per_row;
}

panel_packer_t::panel_packer_t(const matrix_t &matrix)
    : matrix_(matrix), panel_cols_(panel_cols()), converter_(simd::converter_for(matrix.type)) {}

void panel_packer_t::pack(const std::byte *corner, int64_t depth, int64_t cols, float *panels,
                          int64_t panel_stride) const {
    if (cols % panel_cols_ != 0) {
        float *partial_panel = panels + cols / panel_cols_ * panel_stride;
        std::fill_n(partial_panel, depth * panel_cols_, 0.0F);
    }
    // Contiguous rows are taken a few at a time across all panels, so that each is read in one go.
    constexpr int64_t contiguous_band = 16;
    const int64_t band = matrix_.col_stride == 1 ? contiguous_band : depth;
    const int64_t element_bytes = bytes_of(matrix_.type, 1);
    for (int64_t k = 0; k < depth; k += band) {
        float *panel = panels + k * panel_cols_;
        for (int64_t col = 0; col < cols; col += panel_cols_) {
            const std::byte *from =
                corner + (k * matrix_.depth_stride + col * matrix_.col_stride) * element_bytes;
            converter_.load({.data = const_cast<std::byte *>(from),
                             .row_stride = matrix_.depth_stride,
                             .col_stride = matrix_.col_stride,
                             .floats = panel,
                             .floats_stride = panel_cols_,
                             .rows = std::min(band, depth - k),
                             .cols = std::min(panel_cols_, cols - col)});
            panel += panel_stride;
        }
    }
}

code_packer_t::code_packer_t(const matrix_t &matrix)
    : matrix_(matrix), panel_cols_(panel_cols()),
      whole_words_(
          {.depth_stride = 1, .col_stride = matrix.col_stride * bits_of(matrix.type) / 32}),
      microkernels_(simd::code_microkernels_for(bits_of(matrix.type))) {}

void code_packer_t::pack(const std::byte *data, int64_t first, int64_t depth, int64_t cols,
                         uint32_t *panels, int64_t panel_stride) const {
    const int64_t bits = bits_of(matrix_.type);
    const int64_t per_word = 32 / bits;
    const int64_t whole_words = depth / per_word;
    const std::byte *corner = data + first * bits / 8;
    const bool begins_on_byte = first * bits % 8 == 0;
    const part_t part{data, first, depth, cols, panels, panel_stride};

    if (begins_on_byte && matrix_.depth_stride == 1 && matrix_.col_stride % per_word == 0 &&
        is_aligned(corner, sizeof(float))) {
        // The columns are made of whole words already, which are carried bit for bit as if f32.
        whole_words_.pack(corner, whole_words, cols, reinterpret_cast<float *>(panels),
                          panel_stride);
        pack_by_column(part, whole_words, 0);
    } else if (begins_on_byte && matrix_.col_stride == 1 && matrix_.depth_stride * bits % 8 == 0) {
        // The rows are contiguous. A microkernel takes the whole words of the whole panels, which
        // leaves a last word and a last panel that may be partial.
        const int64_t whole_panels = cols / panel_cols_;
        microkernels_.gather_words(corner, matrix_.offset(1, 0), whole_words, whole_panels, panels,
                                   panel_stride);
        pack_by_column(part, whole_words, 0);
        pack_by_column(part, 0, whole_panels * panel_cols_);
    } else {
        pack_by_column(part, 0, 0);
    }
}

/// The words from `first_word` on, of the columns from `first_col` on, which begins a panel.
void code_packer_t::pack_by_column(const part_t &part, int64_t first_word,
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
                    word_of_codes(part.data, element * bits, matrix_.depth_stride, count, bits);
                element += matrix_.col_stride;
            }
            std::fill(to + lanes, to + panel_cols_, 0);
        }
    }
}

} // namespace graft
