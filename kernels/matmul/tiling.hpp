// How a batch of matrix products is cut into tasks.
#pragma once

#include "base/range.hpp"
#include "runtime/loop.hpp"
#include "runtime/machine.hpp"

namespace graft {

/// The work to cut, with its costs in the cycles of runtime/loop.hpp.
struct product_work_t {
    int64_t batches = 1;
    int64_t rows = 0;       ///< M
    int64_t cols = 0;       ///< N
    int64_t depth = 0;      ///< K
    int64_t best_cols = 0;  ///< NC: the width at which a task is most efficient.
    int64_t most_rows = 0;  ///< Of a tile. Zero leaves it to the size of L2.
    int64_t row_unit = 1;   ///< M is cut at multiples of this.
    int64_t col_unit = 1;   ///< N is cut at multiples of this power of two, and of a panel.
    int64_t depth_unit = 0; ///< K may be cut at multiples of this. Zero keeps it whole.

    double cycles_per_term = 0;   ///< For one element of C and one k.
    double cycles_per_weight = 0; ///< To bring in one element of B, which each block of rows does.
    double cycles_per_source = 0; ///< Likewise for A, and each block of columns.
    double cycles_per_result = 0; ///< The epilogue of one element of C.

    /// Of the product alone, for a part of one matrix.
    double cycles_of(int64_t part_rows, int64_t part_cols, int64_t part_depth) const;
    /// Of all the work in one piece, with the epilogue.
    double uncut_cycles() const;
};

/// The result is cut into tiles. A task computes one tile, or with split-K a partial sum of one.
class tiling_t {
public:
    struct tile_range_t {
        int64_t batch;
        range_t rows;
        range_t cols; ///< They begin on a panel.
    };

    tiling_t() = default;
    /// The cut that is predicted to end first.
    tiling_t(const product_work_t &work, const machine_t &machine);

    /// Its task number is `tile * k_parts() + part`.
    const loop_t &loop() const { return loop_; }
    /// With split-K, the loop that follows: a task adds up one tile's parts and runs its epilogue.
    const loop_t &reduction() const { return reduction_; }

    int64_t tiles() const { return tiles_; }
    tile_range_t tile(int64_t index) const;
    int64_t k_parts() const { return k_parts_; }
    range_t k_part(int64_t part) const { return range_t::block(part, size_.depth, depth_); }

    int64_t tile_rows() const { return size_.rows; }
    /// Of a buffer for one tile.
    int64_t tile_stride() const { return tile_stride_; }
    int64_t tile_floats() const { return size_.rows * tile_stride_; }

    /// MC, NC and the length along K of a whole task.
    struct task_size_t {
        int64_t rows = 0;
        int64_t cols = 0;
        int64_t depth = 0;
    };

private:
    int64_t rows_ = 0;
    int64_t cols_ = 0;
    int64_t depth_ = 0;
    task_size_t size_;
    int64_t row_blocks_ = 0;
    int64_t col_blocks_ = 0;
    int64_t k_parts_ = 1;
    int64_t tiles_ = 0;
    bool rows_run_fastest_ = false;
    int64_t tile_stride_ = 0;
    loop_t loop_;
    loop_t reduction_;
};

} // namespace graft
