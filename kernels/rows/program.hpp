// A row program: elementwise ops, reductions and norms, run one cache-sized block at a time so that
// intermediate values never reach memory. It is the body of the rows kernel, the epilogue of a
// MatMul and the masking of attention scores.
#pragma once

#include <span>
#include <vector>

#include "kernels/kernel_base.hpp"
#include "kernels/simd/block_ops.hpp"
#include "kernels/simd/convert.hpp"

namespace graft {

/// Values that the caller computed for the very rows and columns that it runs the program on.
struct tile_t {
    float *data;
    int64_t stride;
};

/// Sees all its tensors broadcast to one shape, and that shape as a matrix. Made by
/// program_builder_t.
class row_program_t {
public:
    int64_t rows() const { return rows_; }
    int64_t cols() const { return cols_; }
    /// A range of columns for `run` starts at a multiple of this.
    int64_t col_unit() const { return col_unit_; }
    /// A range of rows is cut at multiples of this, which also keeps transposed blocks full.
    int64_t row_unit() const { return row_unit_; }
    /// Whether a range of columns has to begin on a block of a rounded source, even on tiles.
    bool stores_blocks() const { return stores_blocks_; }
    int64_t scratch_bytes() const;
    /// A rough figure, for deciding how many threads to wake.
    double cycles_per_element() const { return cycles_per_element_; }

    const accesses_t &reads() const { return reads_; }
    const accesses_t &writes() const { return writes_; }
    /// Whether each of its tensors in memory is the same all along a row.
    bool memory_ignores_columns() const;
    const inplace_pairs_t &inplace_pairs() const { return inplace_pairs_; }

    void run(const frame_t &frame, std::byte *scratch, range_t rows, range_t cols,
             std::span<const tile_t> tiles = {}) const;
    /// Asks for what `run` will read of the vectors along the columns, such as a bias. In a model
    /// they have long left the caches, and are too short for the hardware to see them coming.
    void prefetch_vectors(const frame_t &frame, range_t cols) const;

    // Several workers can share the reductions of one long row. Each reduces some of its blocks,
    // and then one of them combines their totals and runs the last block.

    /// The blocks of a row that may be shared out. Zero if the program does not allow it.
    int64_t shareable_blocks() const { return can_share_rows_ ? (cols_ - 1) / block_cols_ : 0; }
    int64_t totals_per_part() const { return std::ssize(reducers_); }
    void reduce_part(const frame_t &frame, std::byte *scratch, int64_t row, range_t blocks,
                     double *totals) const;
    /// `totals` has those of all parts, one after the other.
    void finish_row(const frame_t &frame, std::byte *scratch, int64_t row,
                    std::span<const double> totals) const;

private:
    friend class program_builder_t;
    friend class program_assembler_t;

    /// Something outside the program that it reads or writes.
    struct array_t {
        enum class kind_t : uint8_t { memory, tile, index };

        kind_t kind = kind_t::memory;
        int source = 0; ///< The buffer, or the tile.
        int64_t offset = 0;
        int64_t element_bits = 0;
        dims_t outer_strides;
        int64_t row_stride = 0;
        int64_t col_stride = 0;
    };

    /// Where a value is while a block runs: in a register, which is a block of scratch in L1, or
    /// right in its array.
    struct location_t {
        int array = -1;
        int reg = -1;
        bool narrow = false;    ///< The same along a row.
        bool invariant = false; ///< The same in all rows of a block.
        bool follows_reduction = false;
        bool is_prefetch = false; ///< No value, but the part of the array that the next block uses.
    };

    struct instruction_t {
        enum class kind_t : uint8_t { compute, transfer, index, reduce };

        kind_t kind = kind_t::compute;
        simd::operands_t operands; ///< A transfer's side in f32 is the `result`.
        simd::block_op_t compute = nullptr;
        void (*transfer)(const simd::transfer_t &) = nullptr;
        int array = -1;
        int reducer = -1;
        bool one_row = false;
        bool one_col = false;
        bool follows_reduction = false;
    };

    /// The corner of a block in the arrays.
    struct position_t {
        int64_t outer;
        int64_t row;
        int64_t col;
    };

    /// The parts of a worker's scratch.
    struct workspace_t {
        float *registers;
        simd::block_t *blocks; ///< One for each location.
        double *totals;        ///< One for each reducer.
    };

    workspace_t workspace_in(std::byte *scratch) const;
    position_t position_of(int64_t row, int64_t col) const;
    int64_t offset_in(const array_t &array, const position_t &at) const;
    std::byte *address_in(const frame_t &frame, const array_t &array, const position_t &at) const;
    void clear_totals(const workspace_t &workspace) const;
    void locate_values(const frame_t &frame, const workspace_t &workspace, const position_t &at,
                       range_t rows, range_t cols, std::span<const tile_t> tiles) const;
    void run_block(const frame_t &frame, const workspace_t &workspace, const position_t &at,
                   int64_t rows, int64_t cols) const;

    // Rows are `outer_dims_` by `inner_rows_`, and a block stays within one outer index.
    dims_t outer_dims_;
    int64_t inner_rows_ = 1;
    /// If more than one, the last outer axes have so many elements and in truth lie inside the
    /// inner rows. Each block then runs for all their indices, while the lines that they share are
    /// in L1.
    int64_t interleaved_ = 1;
    int64_t rows_ = 1;
    int64_t cols_ = 1;
    bool whole_rows_ = false;
    bool can_share_rows_ = false;
    bool stores_blocks_ = false;
    int64_t row_unit_ = 1;
    int64_t col_unit_ = 1;
    int64_t block_cols_ = 1;
    int64_t block_floats_ = 1;
    int registers_ = 0;
    int64_t register_floats_ = 0; ///< From one register to the next.
    double cycles_per_element_ = 0;

    std::vector<array_t> arrays_;
    std::vector<location_t> locations_;
    std::vector<instruction_t> instructions_;
    /// For rows that are reduced a block at a time. Each has a running total in scratch.
    std::vector<simd::reducer_t> reducers_;
    accesses_t reads_;
    accesses_t writes_;
    inplace_pairs_t inplace_pairs_;
};

} // namespace graft
