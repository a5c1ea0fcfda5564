#include "kernels/matmul/tiling.hpp"

#include "kernels/matmul/panels.hpp"

namespace graft {
namespace {

using task_size_t = tiling_t::task_size_t;

/// The model leaves much out, so a smaller task has to promise this much before it is preferred.
constexpr double least_gain = 0.03;
/// To take a task, find its addresses and set up its loops.
constexpr double cycles_per_task = 200;
/// To bring in one partial sum from another core and add it.
constexpr double cycles_per_partial_sum = 0.25;

double as_double(int64_t count) {
    return static_cast<double>(count);
}

/// Compares ways of cutting one product for one number of workers.
class tiling_search_t {
public:
    tiling_search_t(const product_work_t &work, const machine_t &machine) : work_(work) {
        // Each block of rows reads all of B again, but its tile of C has to stay in L2 beside B.
        const int64_t max_rows =
            work.most_rows > 0 ? work.most_rows : machine.l2_block_floats() * 3 / 8 / usual_nc;
        largest_ = {.rows = std::min(work.rows,
                                     even_block(work.rows, max_rows, std::max(mr, work.row_unit))),
                    .cols = cols_for(ceil_div(work.cols, work.best_cols)),
                    .depth = work.depth};
        uncut_cycles_ = work.uncut_cycles();
        workers_ = workers_for(uncut_cycles_, machine.cores);
    }

    task_size_t best_size() const {
        if (shares_out_evenly(largest_)) return largest_;

        task_size_t best = largest_;
        double best_cycles = predicted_cycles(best);
        const auto consider = [&](const task_size_t &size) {
            const double cycles = predicted_cycles(size);
            if (cycles > best_cycles * (1 - least_gain)) return;
            best = size;
            best_cycles = cycles;
        };

        // First the columns alone, cut to fill the last round. Then ever narrower tiles, each with
        // the rows cut to fill it.
        const int64_t bands = work_.batches * ceil_div(work_.rows, largest_.rows);
        const int64_t col_blocks = blocks_to_fill(bands, ceil_div(work_.cols, largest_.cols), 0);
        consider({largest_.rows, cols_for(col_blocks), work_.depth});
        for (int64_t cols = largest_.cols;; cols = round_up(cols / 2, panel_)) {
            const int64_t stripes = work_.batches * ceil_div(work_.cols, cols);
            for (int64_t extra_rounds = 0; extra_rounds <= 2; ++extra_rounds) {
                const int64_t row_blocks =
                    blocks_to_fill(stripes, ceil_div(work_.rows, largest_.rows), extra_rounds);
                consider({rows_for(row_blocks), cols, work_.depth});
            }
            if (work_.depth_unit > 0) consider(with_split_k({largest_.rows, cols, work_.depth}));
            if (cols <= panel_) return best;
        }
    }

    loop_t loop_of(const task_size_t &size) const {
        const int64_t k_parts = ceil_div(work_.depth, size.depth);
        const int64_t cols = std::min(size.cols, work_.cols);
        const double epilogue = as_double(size.rows * cols) * work_.cycles_per_result;
        return {.split = {workers_, tiles_of(size) * k_parts},
                .cycles = uncut_cycles_,
                .task_cycles = cycles_per_task + work_.cycles_of(size.rows, cols, size.depth) +
                               (k_parts == 1 ? epilogue : 0)};
    }

    /// Its `cycles` are zero, since one core would not need it.
    loop_t reduction_of(const task_size_t &size) const {
        const double per_result =
            work_.cycles_per_result +
            as_double(ceil_div(work_.depth, size.depth)) * cycles_per_partial_sum;
        const double task_cycles = cycles_per_task + as_double(size.rows * size.cols) * per_result;
        const int64_t tiles = tiles_of(size);
        const int workers = workers_for(task_cycles * as_double(tiles), workers_);
        return {.split = {workers, tiles}, .task_cycles = task_cycles};
    }

private:
    /// The microkernel evens out the height of its strips, so any number from MR up suits it.
    int64_t rows_for(int64_t row_blocks) const {
        const int64_t rows = round_up(ceil_div(work_.rows, row_blocks), work_.row_unit);
        return std::min(work_.rows, std::max(rows, mr));
    }

    /// The widest microkernel takes four panels, so a tile that has as many has whole fours.
    int64_t cols_for(int64_t col_blocks) const {
        const int64_t cols = ceil_div(work_.cols, col_blocks);
        const int64_t unit = std::min(work_.best_cols, cols > 4 * panel_ ? 4 * panel_ : panel_);
        return std::min(round_up(cols, unit), round_up(work_.cols, panel_));
    }

    int64_t tiles_of(const task_size_t &size) const {
        return work_.batches * ceil_div(work_.rows, size.rows) * ceil_div(work_.cols, size.cols);
    }

    /// The most blocks along one axis that take no more rounds than `least_blocks` do, plus the
    /// extra ones, if the other axes make `others` tasks of each block.
    int64_t blocks_to_fill(int64_t others, int64_t least_blocks, int64_t extra_rounds) const {
        const int64_t rounds = ceil_div(others * least_blocks, workers_) + extra_rounds;
        return rounds * workers_ / others;
    }

    task_size_t with_split_k(task_size_t size) const {
        const int64_t parts = blocks_to_fill(tiles_of(size), 1, 0);
        size.depth =
            std::min(work_.depth, round_up(ceil_div(work_.depth, parts), work_.depth_unit));
        return size;
    }

    bool shares_out_evenly(const task_size_t &size) const {
        // Workers with many tasks each even out by stealing, whatever the size of the last ones.
        constexpr int64_t many_rounds = 16;
        const int64_t rounds = ceil_div(tiles_of(size), workers_);
        const double busiest = as_double(rounds * size.rows * size.cols);
        const double all = as_double(work_.batches * work_.rows * round_up(work_.cols, panel_));
        return workers_ == 1 || rounds > many_rounds ||
               busiest * workers_ <= all * (1 + 2 * least_gain);
    }

    double predicted_cycles(const task_size_t &size) const {
        const double reduction =
            size.depth < work_.depth ? reduction_of(size).predicted_cycles() : 0;
        return loop_of(size).predicted_cycles() + reduction;
    }

    const product_work_t &work_;
    int64_t panel_ = std::max(panel_cols(), work_.col_unit); ///< The narrowest tile.
    task_size_t largest_;
    double uncut_cycles_ = 0;
    int workers_ = 1;
};

} // namespace

double product_work_t::cycles_of(int64_t part_rows, int64_t part_cols, int64_t part_depth) const {
    const double per_k = as_double(part_rows * part_cols) * cycles_per_term +
                         as_double(part_cols) * cycles_per_weight +
                         as_double(part_rows) * cycles_per_source;
    return as_double(part_depth) * per_k;
}

double product_work_t::uncut_cycles() const {
    const double epilogue = as_double(rows * cols) * cycles_per_result;
    return as_double(batches) * (cycles_of(rows, cols, depth) + epilogue);
}

tiling_t::tiling_t(const product_work_t &work, const machine_t &machine)
    : rows_(work.rows), cols_(work.cols), depth_(work.depth) {
    const tiling_search_t search(work, machine);
    size_ = search.best_size();
    row_blocks_ = ceil_div(rows_, size_.rows);
    col_blocks_ = ceil_div(cols_, size_.cols);
    k_parts_ = ceil_div(depth_, size_.depth);
    tiles_ = work.batches * row_blocks_ * col_blocks_;
    loop_ = search.loop_of(size_);
    if (k_parts_ > 1) reduction_ = search.reduction_of(size_);

    // A worker runs neighbouring tasks, and so keeps its own part of the larger operand.
    rows_run_fastest_ = cols_ > rows_ && row_blocks_ <= loop_.split.workers;
    // Rows that lie a multiple of 1 KiB apart would all fall into a few sets of L1.
    tile_stride_ = size_.cols + (size_.cols % 256 == 0 ? panel_cols() : 0);
}

tiling_t::tile_range_t tiling_t::tile(int64_t index) const {
    if (tiles_ == 1) return {.batch = 0, .rows = {0, rows_}, .cols = {0, cols_}};
    const int64_t per_matrix = row_blocks_ * col_blocks_;
    const int64_t within = index % per_matrix;
    const int64_t row_block = rows_run_fastest_ ? within % row_blocks_ : within / col_blocks_;
    const int64_t col_block = rows_run_fastest_ ? within / row_blocks_ : within % col_blocks_;
    return {.batch = index / per_matrix,
            .rows = range_t::block(row_block, size_.rows, rows_),
            .cols = range_t::block(col_block, size_.cols, cols_)};
}

} // namespace graft
