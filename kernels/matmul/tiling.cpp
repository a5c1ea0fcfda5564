#include "kernels/matmul/tiling.hpp"

#include "kernels/matmul/panels.hpp"

namespace graft {
namespace {

/// Each block of rows reads all the weights again, and its tiles should stay in L2.
constexpr int64_t max_task_rows = 384;
/// The rows of a microkernel's tile.
constexpr int64_t strip_rows = 6;

} // namespace

tiling_t::tiling_t(int64_t batches, int64_t rows, int64_t cols, int64_t best_cols, int workers)
    : rows_(rows), cols_(cols),
      task_rows_(std::min(rows, even_block(rows, max_task_rows, strip_rows))),
      task_cols_(best_cols) {
    const int64_t panel = panel_cols();
    const auto count_tasks = [&] {
        row_tasks_ = ceil_div(rows, task_rows_);
        task_cols_ =
            round_up(ceil_div(cols, ceil_div(cols, task_cols_)), std::min(task_cols_, 4 * panel));
        task_cols_ = std::min(task_cols_, round_up(cols, panel));
        col_tasks_ = ceil_div(cols, task_cols_);
        return batches * row_tasks_ * col_tasks_;
    };
    const auto is_even = [&](int64_t tasks) {
        // Workers with many tasks each even out by stealing, whatever the size of the last ones.
        const int64_t share = ceil_div(tasks, workers) * task_rows_ * task_cols_;
        return tasks >= 16 * workers ||
               15 * share * workers <= 16 * batches * rows * round_up(cols, panel);
    };
    // Halve the tasks until the workers get equal shares, as long as a task stays efficient.
    while (!is_even(count_tasks()) && workers > 1) {
        // A block of rows reads all the weights again, which is nothing next to many rows.
        const bool is_wide = task_cols_ > 4 * panel && task_rows_ < 16 * strip_rows;
        if (!is_wide && task_rows_ >= 8 * strip_rows)
            task_rows_ = even_block(rows, task_rows_ / 2, strip_rows);
        else if (is_wide || (task_cols_ > panel && col_tasks_ < 4 * workers))
            task_cols_ = round_up(task_cols_ / 2, panel);
        else
            break;
    }
    split_ = {workers, batches * row_tasks_ * col_tasks_};
    // Rows of a wide tile must not all fall into the same sets of L1.
    tile_stride_ = task_cols_ + (task_cols_ % 256 == 0 ? panel : 0);
}

} // namespace graft
