// The forms in which microkernels read A, and the loops that bring it into them.
#pragma once

#include <oneapi/dnnl/dnnl_common_types.h>

#include "kernels/simd/convert.hpp"
#include "kernels/simd/product.hpp"

namespace graft::simd {

/// In a split form, each eight bytes hold first their values of even k, and then those of odd k.
/// That is the order in which a word of B comes apart. A wide split does so to each sixteen, for
/// two words.
///
/// A block is `source_block_depth` integers and then two floats: the step by which they were
/// rounded, and the sum of the rounded values.
enum class source_form_t : uint8_t {
    f32,
    bf16,
    u8,        ///< Signed codes have their top bit flipped, which adds 128.
    split_s16, ///< The same codes, twice as wide.
    s8,        ///< Unsigned codes have their top bit flipped, which takes away 128.
    s8_blocks,
    split_s8_blocks,
    wide_split_s8_blocks,
    split_s16_blocks,
};

inline constexpr int64_t source_block_depth = 32;

constexpr bool is_in_blocks(source_form_t form) {
    return form >= source_form_t::s8_blocks;
}

/// Of one value, with its share of a block's two floats.
constexpr int64_t source_bits(source_form_t form) {
    constexpr int64_t share_of_floats = 64 / source_block_depth;
    switch (form) {
    case source_form_t::f32: return 32;
    case source_form_t::u8:
    case source_form_t::s8: return 8;
    case source_form_t::s8_blocks:
    case source_form_t::split_s8_blocks:
    case source_form_t::wide_split_s8_blocks: return 8 + share_of_floats;
    case source_form_t::split_s16_blocks: return 16 + share_of_floats;
    default: return 16;
    }
}

/// The sign that codes have in a form of them.
constexpr dnnl_data_type_t type_of_codes(source_form_t form) {
    return form == source_form_t::s8 ? dnnl_s8 : dnnl_u8;
}

/// The A of an implicit GEMM, as an indirection buffer. Each row is pieced together from contiguous
/// runs of the source.
struct gathered_t {
    const void *const *runs;       ///< [run][row]
    int64_t stride;                ///< From the addresses of one run to those of the next.
    int64_t run_depth;             ///< The values of K in one run.
    int64_t first_k = 0;           ///< Where the current block of KC begins.
    const void *padding = nullptr; ///< The run that stands for all that lie outside the source.

    /// The same without the runs before `first_k`, which then counts within a run.
    gathered_t from_first_run() const {
        return {runs + first_k / run_depth * stride, stride, run_depth, first_k % run_depth,
                padding};
    }
};

/// Rows that are written to scratch. Each has room for two more cache lines after its values.
struct staged_rows_t {
    std::byte *data;
    int64_t stride; ///< In bytes.
    int64_t rows;
    int64_t depth;
};

struct source_stagers_t {
    /// Copies the rows side by side, as im2col does, and fills their last word up with zeros.
    void (*gather)(const gathered_t &, int64_t element_bytes, const staged_rows_t &);
    /// Converts contiguous rows, and fills them up likewise. Codes add their sums to `row_sums`,
    /// unless it is null.
    void (*convert)(const std::byte *from, int64_t stride, const staged_rows_t &,
                    int32_t *row_sums);
    /// Interleaves each two rows of so many bytes, eight bytes at a time, and fills them up with
    /// zeros. There has to be room for an even number of rows.
    void (*pair)(const std::byte *from, int64_t stride, int64_t bytes, const staged_rows_t &);
};

/// From s8 or u8 to a form of codes, between f32 and bf16, or from bf16 to itself. Blocks can only
/// be paired.
source_stagers_t source_stagers_for(dnnl_data_type_t type, source_form_t form);

/// Like `converter_t::store`, into blocks or bf16. Strides count values. Each row begins a block,
/// and has room for whole ones.
using rounder_t = void (*)(const transfer_t &);
rounder_t rounder_for(source_form_t form);

} // namespace graft::simd
