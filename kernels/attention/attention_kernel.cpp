// The execute half of attention_kernel_t.
#include "kernels/attention/attention_kernel.hpp"

#include <algorithm>
#include <limits>

namespace graft {

struct attention_kernel_t::task_t {
    const frame_t &frame;
    int worker;
    int64_t first_row; ///< Among the rows of all groups.
    const std::byte *keys;
    const std::byte *values;
    float *queries;
    tile_t scores;
    simd::softmax_state_t state;
    std::byte *program_scratch;
};

void attention_kernel_t::execute_impl(const call_t &call) const {
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
        attend(frame, task, worker);
    });
    if (key_parts_ == 1) return;
    const split_t merging{packs_ ? split_.workers : 1, split_.tasks / key_parts_};
    call.parallel_for(merging, [this](const frame_t &frame, int64_t row_task, int worker) {
        const range_t rows = rows_of(row_task);
        const simd::softmax_state_t total = state_at(frame, row_task * key_parts_);
        for (int64_t part = 1; part < key_parts_; ++part)
            softmax_.merge(total, state_at(frame, row_task * key_parts_ + part), rows.size);
        finish(frame, worker, rows, total);
    });
}

range_t attention_kernel_t::rows_of(int64_t row_task) const {
    const range_t rows = range_t::block(row_task % tasks_per_group_, task_rows_, group_rows_);
    return {row_task / tasks_per_group_ * group_rows_ + rows.begin, rows.size};
}

simd::softmax_state_t attention_kernel_t::state_at(const frame_t &frame, int64_t slot) const {
    const int64_t stride = round_up(value_size_, panel_cols_);
    auto *weighted = states_.of<float>(frame, static_cast<int>(slot));
    float *peaks = weighted + task_rows_ * stride;
    return {peaks, peaks + task_rows_, weighted, stride};
}

void attention_kernel_t::attend(const frame_t &frame, int64_t index, int worker) const {
    const int64_t row_task = index / key_parts_, group = row_task / tasks_per_group_;
    const range_t rows = rows_of(row_task),
                  part = range_t::block(index % key_parts_, part_keys_, key_count_);
    const auto of_group = [&](const tensor_t &tensor, const operand_t &operand) {
        return frame.at(tensor) +
               bytes_of(tensor.type, offset_of(group, group_dims_, operand.group_strides));
    };
    const task_t task{.frame = frame,
                      .worker = worker,
                      .first_row = rows.begin,
                      .keys = of_group(problem_.keys, keys_),
                      .values = of_group(problem_.values, values_),
                      .queries = queries_.of<float>(frame, worker),
                      .scores = {scores_.of<float>(frame, worker), block_keys_ + panel_cols_},
                      .state = state_at(frame, key_parts_ > 1 ? index : worker),
                      .program_scratch = program_scratch_.of(frame, worker)};
    load_queries_.run(frame, task.program_scratch, rows, {0, head_size_},
                      std::array{tile_t{task.queries, head_size_}});
    std::fill_n(task.state.peaks, rows.size, -std::numeric_limits<float>::infinity());
    std::fill_n(task.state.sums, rows.size, 0.0F);
    std::fill_n(task.state.weighted, rows.size * task.state.stride, 0.0F);

    const auto pack = [&](const operand_t &operand, const std::byte *corner, int64_t depth,
                          int64_t cols) {
        operand.packer.pack(corner, depth, cols, operand.scratch.of<float>(frame, worker),
                            operand.resident.offset(0, panel_cols_) / int64_t{sizeof(float)});
    };
    boost::container::static_vector<range_t, max_task_rows / strip_rows> strips;
    for (int64_t row = 0; row < rows.size; row += strip_rows)
        strips.push_back({row, std::min(strip_rows, rows.size - row)});
    for (int64_t key = part.begin; key < part.end(); key += block_keys_) {
        const range_t block = {key, std::min(block_keys_, part.end() - key)};
        bool needs_packing = packs_;
        for (range_t &strip : strips) {
            if (strip.size == 0) continue;
            const range_t live = may_skip_keys_ ? live_keys(task, strip, block) : block;
            if (live.size == 0) {
                if (mask_has_one_edge_ && probe(task, strip, {part.end() - 1, 1}).size == 0) strip.size = 0;
                continue;
            }
            if (std::exchange(needs_packing, false)) {
                pack(keys_, task.keys + keys_.in_place.offset(0, key), head_size_, block.size);
                pack(values_, task.values + values_.in_place.offset(key, 0), block.size,
                     value_size_);
            }
            attend_strip(task, strip, block, live);
        }
    }
    if (key_parts_ == 1) finish(frame, worker, rows, task.state);
}

/// Runs the modifiers on scores that are all NaN. Any that comes out a number does not depend on
/// its key, and if that number is low enough the key need not be read. This finds causal, padding
/// and window masks alike, with whatever fill value and whatever is done to it afterwards.
range_t attention_kernel_t::probe(const task_t &task, range_t rows, range_t keys) const {
    const simd::scores_t scores = {task.scores.data, task.scores.stride, rows.size, keys.size};
    softmax_.blank(scores);
    modify_scores_.run(task.frame, task.program_scratch, {task.first_row + rows.begin, rows.size}, keys, {&task.scores, 1});
    return softmax_.live_columns(scores, task.state.peaks + rows.begin);
}

range_t attention_kernel_t::live_keys(const task_t &task, range_t strip, range_t block) const {
    // One row that needs the whole block settles it.
    if (probe(task, {strip.end() - 1, 1}, block).size == block.size) return block;
    const range_t live = probe(task, strip, block);
    const int64_t first = live.begin / panel_cols_ * panel_cols_;
    return {block.begin + first, live.end() - first};
}

void attention_kernel_t::attend_strip(const task_t &task, range_t strip, range_t block,
                                      range_t live) const {
    const simd::softmax_state_t state = task.state.from_row(strip.begin);
    const auto multiply = [&](const operand_t &operand, bool is_keys, gemm_job_t job) {
        const gemm_t &gemm = packs_ ? operand.resident : operand.in_place;
        std::byte *scratch = operand.scratch.of(task.frame, task.worker);
        const int64_t key = packs_ ? live.begin - block.begin : live.begin;
        job.b = (packs_ ? scratch : job.b) + (is_keys ? gemm.offset(0, key) : gemm.offset(key, 0));
        job.rows = strip.size;
        // Read in place, keys and values each arrive while the other is being multiplied.
        if (!packs_ && is_keys)
            job.ahead = values_.in_place.lookahead(task.values + values_.in_place.offset(live.begin, 0), live.size, value_size_);
        else if (!packs_ && block.end() < key_count_)
            job.ahead = keys_.in_place.lookahead(task.keys + keys_.in_place.offset(0, block.end()), head_size_, block.size);
        gemm.multiply(job, scratch);
    };

    multiply(keys_, true,
             {.a = task.queries + strip.begin * head_size_,
              .a_stride = head_size_,
              .b = task.keys,
              .c = task.scores.data,
              .c_stride = task.scores.stride,
              .cols = live.size,
              .depth = head_size_});
    if (modifies_scores_)
        modify_scores_.run(task.frame, task.program_scratch,
                           {task.first_row + strip.begin, strip.size}, live, {&task.scores, 1});
    softmax_.absorb({task.scores.data, task.scores.stride, strip.size, live.size}, state);
    multiply(values_, false,
             {.a = task.scores.data,
              .a_stride = task.scores.stride,
              .b = task.values,
              .c = state.weighted,
              .c_stride = state.stride,
              .cols = value_size_,
              .depth = live.size,
              .accumulate = true});
}

void attention_kernel_t::finish(const frame_t &frame, int worker, range_t rows,
                                const simd::softmax_state_t &state) const {
    std::byte *scratch = program_scratch_.of(frame, worker);
    softmax_.normalize(state, rows.size, problem_.inf_as_zero);
    store_result_.run(frame, scratch, rows, {0, value_size_},
                      std::array{tile_t{state.weighted, state.stride}});
    if (!problem_.statistics) return;
    for (int64_t row = 0; row < rows.size; ++row)
        state.sums[row] =
            simd::softmax_total_t(state.peaks[row], state.sums[row], problem_.inf_as_zero)
                .log_sum();
    store_statistics_.run(frame, scratch, rows, {0, 1}, std::array{tile_t{state.sums, 1}});
}

} // namespace graft
