// How the result of a batch of products is cut into tasks.
#pragma once

#include "base/range.hpp"
#include "runtime/threads.hpp"

namespace graft {

class tiling_t {
public:
    struct task_t {
        int64_t batch;
        range_t rows;
        range_t cols; ///< They begin on a panel.
    };

    tiling_t() = default;
    /// Tasks are `best_cols` wide, unless the workers need smaller ones to get equal shares.
    tiling_t(int64_t batches, int64_t rows, int64_t cols, int64_t best_cols, int workers);

    split_t split() const { return split_; }
    task_t task(int64_t index) const {
        const int64_t band = index / col_tasks_;
        return {band / row_tasks_, range_t::block(band % row_tasks_, task_rows_, rows_),
                range_t::block(index % col_tasks_, task_cols_, cols_)};
    }

    int64_t task_rows() const { return task_rows_; }
    /// Of a buffer for one task's result.
    int64_t tile_stride() const { return tile_stride_; }
    int64_t tile_floats() const { return task_rows_ * tile_stride_; }

private:
    int64_t rows_ = 0, cols_ = 0;
    int64_t task_rows_ = 0, task_cols_ = 0;
    int64_t row_tasks_ = 0, col_tasks_ = 0;
    int64_t tile_stride_ = 0;
    split_t split_;
};

} // namespace graft
