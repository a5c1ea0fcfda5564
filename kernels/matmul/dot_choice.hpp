// The one place where a product gets its row of the dot table.
#pragma once

#include "graph/tensor.hpp"
#include "kernels/simd/dot_table.hpp"

namespace graft {

struct dot_operands_t {
    /// Where the microkernel finds B.
    enum class layout_t : uint8_t { panels, contiguous_rows, contiguous_columns };

    /// A float type, or s8 or u8 if `has_exact_sums` holds for these codes and the weights.
    data_type_t source = dnnl_f32;
    data_type_t weights = dnnl_f32;
    dnnl_fpmath_mode_t fpmath = dnnl_fpmath_mode_strict;
    /// For codes: whether each block of a rounded A lies within one of their groups.
    bool groups_hold_blocks = false;
    layout_t layout = layout_t::panels;
    /// For codes: whether enough rows read them to pay for decoding them into tiles.
    bool is_worth_decoding = false;
};

/// For `dot_operands_t`, given how many values of K share a scale.
constexpr bool groups_hold_blocks(int64_t depth, int64_t group) {
    return depth >= simd::source_block_depth &&
           (group >= depth || group % simd::source_block_depth == 0);
}

/// Likewise. The layout of packed codes is then the same for any number of rows.
constexpr bool is_worth_decoding(int64_t rows, int64_t depth, int64_t group) {
    // Decoding takes as long as VNNI does for about twenty rows.
    constexpr int64_t least_rows = 24;
    return rows >= least_rows && depth % simd::source_block_depth == 0 &&
           groups_hold_blocks(depth, group);
}

/// The fastest row that this CPU has, and that the operands and the fpmath mode allow. Whatever the
/// weights, there is one in f32.
const simd::dot_t &choose_dot(const dot_operands_t &operands = {});

} // namespace graft
