#include "kernels/matmul/panels.hpp"

#include <algorithm>

#include "kernels/simd/microkernels.hpp"

namespace graft {
namespace {

/// Runs without gaps are one.
simd::lookahead_t runs_of(const std::byte *first, int64_t runs, int64_t bytes, int64_t stride) {
    if (bytes != stride) return {first, runs, bytes, stride};
    return {first, 1, runs * bytes, 0};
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
    const int64_t per_element = is_float(type) ? 1 : 32 / bits_of(type);
    // Panels are read side by side. A large power of two apart, they would share cache sets.
    const int64_t padding = is_float(type) ? 17 : 5;
    const int64_t rows = ceil_div(depth, per_element);
    return (depth >= 1024 && rows % 256 == 0 ? rows + padding : rows) * per_element;
}

panel_packer_t::panel_packer_t(const matrix_t &matrix)
    : matrix_(matrix), panel_cols_(panel_cols()), converter_(simd::converter_for(matrix.type)) {}

void panel_packer_t::pack(const std::byte *corner, int64_t depth, int64_t cols, float *panels,
                          int64_t panel_stride) const {
    if (cols % panel_cols_ != 0)
        std::fill_n(panels + cols / panel_cols_ * panel_stride, depth * panel_cols_, 0.0F);
    // Contiguous rows are taken a few at a time across all panels, so that each is read in one go.
    const int64_t band = matrix_.col_stride == 1 ? 16 : depth;
    const int64_t element = bytes_of(matrix_.type, 1);
    for (int64_t k = 0; k < depth; k += band) {
        float *panel = panels + k * panel_cols_;
        for (int64_t col = 0; col < cols; col += panel_cols_, panel += panel_stride) {
            const std::byte *from =
                corner + (k * matrix_.depth_stride + col * matrix_.col_stride) * element;
            converter_.load({const_cast<std::byte *>(from), matrix_.depth_stride,
                             matrix_.col_stride, panel, panel_cols_, std::min(band, depth - k),
                             std::min(panel_cols_, cols - col)});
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
    const int64_t bits = bits_of(matrix_.type), per_word = 32 / bits;
    int64_t done_words = 0, done_cols = 0;
    const std::byte *corner = data + first * bits / 8;
    if (first * bits % 8 == 0 && matrix_.depth_stride == 1 && matrix_.col_stride % per_word == 0 &&
        reinterpret_cast<uintptr_t>(corner) % sizeof(float) == 0) {
        // The columns are made of whole words already, which are carried bit for bit as if f32.
        done_words = depth / per_word;
        done_cols = cols;
        whole_words_.pack(corner, done_words, cols, reinterpret_cast<float *>(panels),
                          panel_stride);
    } else if (first * bits % 8 == 0 && matrix_.col_stride == 1 &&
               matrix_.depth_stride * bits % 8 == 0) {
        done_words = depth / per_word;
        done_cols = cols / panel_cols_ * panel_cols_;
        microkernels_.gather_words(corner, matrix_.offset(1, 0), done_words, cols / panel_cols_,
                                   panels, panel_stride);
    }

    const uint32_t mask = (1U << bits) - 1;
    for (int64_t word = done_cols < cols ? 0 : done_words; word * per_word < depth; ++word) {
        for (int64_t col = word < done_words ? done_cols : 0; col < cols; col += panel_cols_) {
            uint32_t *words = panels + col / panel_cols_ * panel_stride + word * panel_cols_;
            std::fill_n(words, panel_cols_, 0);
            for (int64_t code = 0; code < std::min(per_word, depth - word * per_word); ++code) {
                int64_t bit = (first + (word * per_word + code) * matrix_.depth_stride +
                               col * matrix_.col_stride) *
                              bits;
                for (int64_t lane = 0; lane < std::min(panel_cols_, cols - col);
                     ++lane, bit += matrix_.col_stride * bits)
                    words[lane] |= (std::to_integer<uint32_t>(data[bit >> 3]) >> (bit & 7) & mask)
                                   << code * bits;
            }
        }
    }
}

} // namespace graft
