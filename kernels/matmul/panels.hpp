// Right operands, and the panels that the microkernels read them from.
#pragma once

#include "graph/tensor.hpp"
#include "kernels/simd/codes.hpp"
#include "kernels/simd/convert.hpp"

namespace graft {

/// A right operand [depth, cols] as it lies in memory.
struct matrix_t {
    data_type_t type = dnnl_f32;
    int64_t depth = 0;
    int64_t cols = 0;
    int64_t depth_stride = 0;
    int64_t col_stride = 0;

    /// Of the last two axes.
    static matrix_t of(const tensor_t &tensor);

    /// Whether it holds 4- or 8-bit codes.
    bool is_quantized() const { return !is_float(type); }
    /// The bytes from its corner to an element.
    int64_t offset(int64_t k, int64_t col) const {
        return (k * depth_stride + col * col_stride) * bits_of(type) >> 3;
    }
    /// The memory of a part of it.
    simd::lookahead_t lookahead(const std::byte *corner, int64_t part_depth,
                                int64_t part_cols) const;
};

/// MR: the rows of the microkernel's tile of registers.
inline constexpr int64_t mr = simd::max_tile_rows;
/// NC where nothing speaks for another: the width of that tile with 512-bit vectors. A block of B
/// this wide can be deep, so that C is seldom read again.
inline constexpr int64_t usual_nc = 64;

/// NR: the columns of one panel of packed weights, on this CPU.
int64_t panel_cols();
/// The rows that such a panel takes up, for weights of this depth.
int64_t packed_depth(data_type_t type, int64_t depth);

/// Copies a part of a matrix into f32 panels of [depth, panel_cols()], `panel_stride` apart.
/// Columns past the last are zero.
class panel_packer_t {
public:
    panel_packer_t() = default;
    explicit panel_packer_t(const matrix_t &matrix);

    void pack(const std::byte *corner, int64_t depth, int64_t cols, float *panels,
              int64_t panel_stride) const;

private:
    matrix_t matrix_;
    int64_t panel_cols_ = 0;
    simd::converter_t converter_{};
};

/// Likewise for codes, which stay as they are. An element of a panel is then a 32-bit word with
/// four or eight codes of one column, the first in its low bits. Codes past the last are zero.
class code_packer_t {
public:
    code_packer_t() = default;
    explicit code_packer_t(const matrix_t &matrix);

    /// The part starts at element number `first` of `data`.
    void pack(const std::byte *data, int64_t first, int64_t depth, int64_t cols, uint32_t *panels,
              int64_t panel_stride) const;

private:
    /// The arguments of `pack`.
    struct part_t {
        const std::byte *data;
        int64_t first;
        int64_t depth;
        int64_t cols;
        uint32_t *panels;
        int64_t panel_stride;
    };

    void pack_by_column(const part_t &part, int64_t first_word, int64_t first_col) const;

    matrix_t matrix_;
    int64_t panel_cols_ = 0;
    panel_packer_t whole_words_; ///< Sees columns of contiguous codes as a matrix of words.
    simd::code_microkernels_t microkernels_{};
};

} // namespace graft
