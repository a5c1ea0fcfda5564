// Every dot product that Graft has a microkernel for. MatMul, attention and convolution all take
// theirs from this table, through `choose_dot`.
#pragma once

#include <span>

#include "kernels/simd/cpu_features.hpp"
#include "kernels/simd/narrow_finish.hpp"
#include "kernels/simd/product.hpp"
#include "kernels/simd/source_forms.hpp"

namespace graft::simd {

enum class arithmetic_t : uint8_t {
    f32, ///< Narrower weights are widened or dequantized on their way into the FMA.
    /// Exact products of bf16 values, summed in f32. Denormals may count as zero. Codes are
    /// dequantized to bf16 first.
    bf16,
    int8, ///< Codes times codes, summed exactly. C is s32, and the caller applies all scales.
    /// Codes times an A that is rounded to integers a block at a time. A block's sum is exact, and
    /// is then scaled and added to C in f32.
    blocks,
};

/// One row of the table.
///
/// All rows read B in panels that are two vectors wide. An element of a panel holds KR neighbouring
/// values of K from one column, the first in its low bits. Unless KR is one, it is a 32-bit word.
/// Where K is no multiple of the `step_depth`, both A and B are filled up with zeros.
struct dot_t {
    const char *name;
    feature_t needs;
    /// Its multiply-adds in the time of one in f32. This is for planning, and no measurement.
    double rate;

    arithmetic_t arithmetic;
    source_form_t source;
    /// As they lie in a panel. Codes of the other sign have their top bit flipped to fit.
    dnnl_data_type_t weights;
    int64_t kr;
    /// One, or two if the instruction multiplies pairs of rows by pairs of columns. Each two rows
    /// of a panel are then interleaved word by word, and each two rows of A two words at a time.
    int64_t span = 1;
    int64_t mr; ///< The tile of C that stays in registers.
    int64_t nr;

    /// Reads B in whole vectors, so also beyond the last column.
    void (*panels)(const product_t &);
    /// Null, or takes a B whose columns are contiguous. Nothing outside A and B is read. For
    /// codes there is one row, and K and its groups are whole vectors of words.
    void (*columns)(const product_t &);
    /// Null, or like `panels` for whole panels, but finishes the sums in place of storing them.
    void (*finishing)(const product_t &, const sums_t &place, const narrow_finish_t &);
    /// Repeats the bare instruction for a moment, and returns the number of operations.
    double (*spin)();

    /// The values of K that one step takes.
    int64_t step_depth() const { return kr * span; }
    /// Its instruction multiplies whole tiles, so fast that the caches set its pace.
    bool is_matrix_unit() const { return mr > max_tile_rows; }
    /// M is best cut at multiples of this. Other microkernels even out their strips.
    int64_t row_unit() const { return is_matrix_unit() ? mr / 2 : span; }
};

/// The rows of the current SIMD target, from the fastest down. This CPU may lack what some need.
std::span<const dot_t> dot_table();

/// The columns of one panel on the current SIMD target.
int64_t panel_width();
/// The same on the widest target.
inline constexpr int64_t max_panel_cols = 32;

} // namespace graft::simd
