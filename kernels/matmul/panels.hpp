// Right operands, and the panels that the microkernels read them from.
#pragma once

#include "graph/signature.hpp"
#include "kernels/simd/convert.hpp"
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/word_panels.hpp"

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

/// The same for a matrix unit, where four tiles of B share each strip of A.
inline constexpr int64_t matrix_unit_nc = 128;

/// The columns of one panel of packed weights, on this CPU.
inline int64_t panel_cols() {
    return simd::panel_width();
}

/// Of [..., K, N]. A few columns would mostly be padding in a panel.
inline bool is_worth_packing(const tensor_t &weights) {
    return weights.constant && 2 * weights.dim(-1) >= panel_cols();
}

/// What packing adds to codes of this type, so that they have the sign of a panel's.
int32_t shift_of_codes(data_type_t type, data_type_t in_panel);

/// How the weights lie in one panel: a header, and then a row for each KR values of K.
struct panel_layout_t {
    panel_layout_t() = default;
    /// A row in int8 has its column sums for a header. Others may have their parameters there.
    panel_layout_t(const simd::dot_t &dot, int64_t depth, int64_t parameter_bytes = 0);

    int64_t element_bytes = 0; ///< Of KR values.
    int64_t header_bytes = 0;
    int64_t panel_bytes = 0; ///< From one panel to the next.

    int64_t panel_elements() const { return panel_bytes / element_bytes; }
    /// Appends what tells this layout from others, for the constant cache.
    void describe(const simd::dot_t &dot, signature_t &signature) const;
    /// Fills in the header of a panel in int8, once its codes are there.
    void sum_columns(const simd::dot_t &dot, int64_t depth, std::byte *panel) const;
};

/// Copies a part of a matrix into panels. Columns and values of K past the last are zero.
class panel_packer_t {
public:
    panel_packer_t() = default;
    /// Into panels of f32, or of words if those are what the dot product reads.
    explicit panel_packer_t(const matrix_t &matrix, const simd::dot_t *dot = nullptr);

    /// The part starts at element number `first` of `data`. The stride counts 32-bit elements.
    void pack(const std::byte *data, int64_t first, int64_t depth, int64_t cols, void *panels,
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

    void pack_floats(const matrix_t &matrix, const std::byte *corner, const part_t &part) const;
    void pack_rounded(const part_t &part) const;
    void pack_words(const part_t &part) const;
    void pack_last_panel(const part_t &part, const std::byte *corner, int64_t words) const;
    void pack_by_column(const part_t &part, int64_t first_word, int64_t first_col) const;
    void flip_signs(const part_t &part) const;

    matrix_t matrix_;
    data_type_t panel_type_ = dnnl_f32;
    int64_t panel_cols_ = 0;
    /// To f32. Where words are copied, it is that of f32, which carries them bit for bit.
    void (*load_)(const simd::transfer_t &) = nullptr;
    simd::word_panels_t words_{};
};

} // namespace graft
