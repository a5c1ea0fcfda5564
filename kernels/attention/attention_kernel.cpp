// The execute half of attention_kernel_t.
#include "kernels/attention/attention_kernel.hpp"

#include <algorithm>
#include <bit>
#include <limits>

namespace graft {

/// What a running task works on. All the memory is scratch.
struct attention_kernel_t::task_t {
    const frame_t &frame;
    int worker;
    int64_t first_row; ///< Among the rows of all groups.
    float *queries;
    tile_t scores;
    simd::softmax_state_t state;
    std::byte *program_scratch;
};

/// Some keys of one group, and their values.
struct attention_kernel_t::block_t {
    range_t range;
    attention_operand_t::block_t keys;
    attention_operand_t::block_t values;
    // Set by the first strip that needs them, so a block that is wholly masked is never staged.
    const std::byte *staged_keys = nullptr;
    const std::byte *staged_values = nullptr;
};

/// The keys of a block that a strip has to read.
struct attention_kernel_t::live_keys_t {
    range_t range;
    int64_t unmasked = 0; ///< So many at its start keep their scores through the modifiers.
};

void attention_kernel_t::execute_impl(const call_t &call) const {
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
        attend(frame, task, worker);
    });
    if (key_parts_ == 1) return;
    call.parallel_for(merge_split_, [this](const frame_t &frame, int64_t task, int worker) {
        merge(frame, task, worker);
    });
}

/// The second step of flash decoding. It folds the softmax states of some rows into that of the
/// first part, in the order of their keys, and stores the result.
void attention_kernel_t::merge(const frame_t &frame, int64_t task, int worker) const {
    const int64_t merges_per_row_task = ceil_div(task_rows_, merge_task_rows_);
    const int64_t row_task = task / merges_per_row_task;
    const range_t all_rows = rows_of(row_task);
    const range_t rows =
        range_t::block(task % merges_per_row_task, merge_task_rows_, all_rows.size);
    // The last task of a group may have fewer rows than the others.
    if (rows.size <= 0) return;

    const auto state_of = [&](int64_t part) {
        return state_at(frame, row_task * key_parts_ + part).from_row(rows.begin);
    };
    for (int64_t part = 1; part < key_parts_; ++part)
        softmax_.merge(state_of(0), state_of(part), rows.size);
    finish(frame, worker, {all_rows.begin + rows.begin, rows.size}, state_of(0));
}

/// Among the rows of all groups.
range_t attention_kernel_t::rows_of(int64_t row_task) const {
    const int64_t group = row_task / row_tasks_per_group_;
    const range_t rows = range_t::block(row_task % row_tasks_per_group_, task_rows_, group_rows_);
    return {group * group_rows_ + rows.begin, rows.size};
}

/// `slot` is the task if the keys are cut into parts, since the state then outlives it, and
/// otherwise the worker. A slot holds the weighted values, then the peaks, then the sums.
simd::softmax_state_t attention_kernel_t::state_at(const frame_t &frame, int64_t slot) const {
    const int64_t stride = round_up(value_size_, panel_cols_);
    float *weighted = key_parts_ > 1 ? partial_states_.in<float>(frame.scratch, slot)
                                     : states_.in<float>(frame.scratch, static_cast<int>(slot));
    float *peaks = weighted + task_rows_ * stride;
    return {.peaks = peaks, .sums = peaks + task_rows_, .weighted = weighted, .stride = stride};
}

range_t attention_kernel_t::keys_of(int64_t task) const {
    return range_t::block(task % key_parts_, keys_per_part_, key_count_);
}

/// The block of the task's keys that begins at `key`.
attention_kernel_t::block_t attention_kernel_t::block_at(int64_t task, int64_t key) const {
    const int64_t group = task / key_parts_ / row_tasks_per_group_;
    const range_t range = {key, std::min(block_keys_, keys_of(task).end() - key)};
    return {.range = range,
            .keys = {.group = group, .depth = {0, head_size_}, .cols = range},
            .values = {.group = group, .depth = range, .cols = {0, value_size_}}};
}

/// Runs task number `index`: flash attention of its rows over its keys.
void attention_kernel_t::attend(const frame_t &frame, int64_t index, int worker) const {
    const range_t rows = rows_of(index / key_parts_);
    const range_t keys = keys_of(index);
    const task_t task{
        .frame = frame,
        .worker = worker,
        .first_row = rows.begin,
        .queries = queries_.in<float>(frame.scratch, worker),
        .scores = {scores_.in<float>(frame.scratch, worker), block_keys_ + panel_cols_},
        .state = state_at(frame, key_parts_ > 1 ? index : worker),
        .program_scratch = program_scratch_.in(frame.scratch, worker)};
    load_queries_.run(frame, task.program_scratch, rows, {0, head_size_},
                      std::array{tile_t{task.queries, head_size_}});
    std::fill_n(task.state.peaks, rows.size, -std::numeric_limits<float>::infinity());
    std::fill_n(task.state.sums, rows.size, 0.0F);
    std::fill_n(task.state.weighted, rows.size * task.state.stride, 0.0F);

    strips_t strips;
    for (int64_t row = 0; row < rows.size; row += strip_rows_) {
        const range_t own = {row, std::min(strip_rows_, rows.size - row)};
        const bool starts_unmasked = only_masks_ && mask_has_one_edge_ &&
                                     is_unmasked(task, own, std::min(panel_cols_, key_count_));
        strips.push_back({own, starts_unmasked});
    }

    // The last block prefetches for the next task, which this worker is likely to run too.
    const int64_t next_task = std::min(index + 1, split_.tasks - 1);
    for (int64_t key = keys.begin; key < keys.end() && !strips.empty(); key += block_keys_) {
        const int64_t next_key = key + block_keys_;
        const block_t next = next_key < keys.end() ? block_at(index, next_key)
                                                   : block_at(next_task, keys_of(next_task).begin);
        attend_block(task, strips, block_at(index, key), next, keys.end() - 1);
    }
    if (key_parts_ == 1) finish(frame, worker, rows, task.state);
}

/// Takes each strip through one block, and drops the strips that need no key from here to
/// `last_key`.
void attention_kernel_t::attend_block(const task_t &task, strips_t &strips, block_t block,
                                      const block_t &next, int64_t last_key) const {
    // Packed, a block has the next one arrive while its strips run. Read in place, keys and values
    // each arrive while the other is being multiplied.
    const simd::lookahead_t keys_ahead = keys_.lookahead(task.frame, next.keys);
    const simd::lookahead_t values_ahead =
        values_.lookahead(task.frame, (packs_ ? next : block).values);
    int64_t strips_run = 0;
    for (strip_t &strip : strips) {
        const range_t rows = strip.rows;
        const live_keys_t live =
            may_skip_keys_ ? find_live_keys(task, strip, block.range) : live_keys_t{block.range};
        if (live.range.size == 0) {
            const range_t later_keys = {block.range.begin, last_key + 1 - block.range.begin};
            strip.is_finished = mask_has_one_edge_ && are_ends_masked(task, rows, later_keys);
            continue;
        }
        score(task, rows, block, live, values_ahead.part(strips_run, std::ssize(strips)));
        weigh(task, rows, block, live.range, keys_ahead.part(strips_run, std::ssize(strips)));
        ++strips_run;
    }
    strips.erase(std::ranges::remove_if(strips, &strip_t::is_finished).begin(), strips.end());
}

/// Returns a range, counted from `keys.begin`, that covers the keys which the rows need.
///
/// It runs the modifiers on scores that are all NaN. Any that comes out a number does not depend on
/// its key, and if that number is low enough the key need not be read. This finds causal, padding
/// and window masks alike, with whatever fill value and whatever is done to it afterwards.
range_t attention_kernel_t::probe(const task_t &task, range_t rows, range_t keys) const {
    const simd::scores_t scores = {task.scores.data, task.scores.stride, rows.size, keys.size};
    softmax_.blank(scores);
    modify_scores_.run(task.frame, task.program_scratch, {task.first_row + rows.begin, rows.size},
                       keys, {&task.scores, 1});
    return softmax_.live_columns(scores, task.state.peaks + rows.begin);
}

/// Whether no row needs the first few of the keys, or the last few. With a mask that has one edge,
/// it then needs none of them. A whole panel takes less time than one key, which is a partial
/// vector.
bool attention_kernel_t::are_ends_masked(const task_t &task, range_t rows, range_t keys) const {
    const int64_t few = std::min(keys.size, panel_cols_);
    return probe(task, rows, {keys.begin, few}).size == 0 &&
           probe(task, rows, {keys.end() - few, few}).size == 0;
}

/// Whether the modifiers let the scores through in every row of the strip, for the last few keys
/// before `end`.
bool attention_kernel_t::is_unmasked(const task_t &task, range_t strip, int64_t end) const {
    // A NaN with a payload that no mask has for its fill value.
    constexpr uint32_t marker = 0x7FC5A5A5;
    const int64_t keys = std::min(end, panel_cols_);
    const std::span scores(task.scores.data, strip.size * keys);
    std::ranges::fill(scores, std::bit_cast<float>(marker));
    modify_scores_.run(task.frame, task.program_scratch, {task.first_row + strip.begin, strip.size},
                       {end - keys, keys}, std::array{tile_t{scores.data(), keys}});
    uint32_t changed_bits = 0;
#pragma omp simd reduction(| : changed_bits)
    for (size_t i = 0; i < scores.size(); ++i) // NOLINT(modernize-loop-convert)
        changed_bits |= std::bit_cast<uint32_t>(scores[i]) ^ marker;
    return changed_bits == 0;
}

attention_kernel_t::live_keys_t
attention_kernel_t::find_live_keys(const task_t &task, const strip_t &strip, range_t block) const {
    const range_t rows = strip.rows;
    // A mask with one edge that lets two keys through does so with all between them.
    if (!strip.starts_unmasked) return {live_range(task, rows, block)};
    if (is_unmasked(task, rows, block.end())) return {block, block.size};

    // A causal edge crosses a key for each row, and the range ends on a vector after it.
    const range_t live = live_range(task, rows, block);
    const int64_t before_edge = (live.size - rows.size) / panel_cols_ * panel_cols_ - panel_cols_;
    const bool is_causal = before_edge > 0 && is_unmasked(task, rows, live.begin + before_edge);
    return {live, is_causal ? before_edge : 0};
}

/// The keys of the block that the strip has to read, found by the cheapest probes first.
range_t attention_kernel_t::live_range(const task_t &task, range_t strip, range_t block) const {
    // One row that needs the whole block settles it.
    const range_t last_row = probe(task, {strip.end() - 1, 1}, block);
    if (last_row.size == block.size) return block;
    // Under a causal mask that row reaches furthest, which the ends of the rest can confirm.
    const range_t rest = {block.begin + last_row.size, block.size - last_row.size};
    if (mask_has_one_edge_ && last_row.begin == 0 && are_ends_masked(task, strip, rest))
        return {block.begin, last_row.size};
    const range_t live = probe(task, strip, block);
    // The microkernel can only start at the edge of a panel.
    const int64_t first = live.begin / panel_cols_ * panel_cols_;
    return {block.begin + first, live.end() - first};
}

/// Computes S = Q K for the strip, modifies it and takes a step of the online softmax. That leaves
/// P = e^(S - peak) in the tile of scores.
void attention_kernel_t::score(const task_t &task, range_t strip, block_t &block,
                               const live_keys_t &live, const simd::lookahead_t &ahead) const {
    const range_t keys = live.range;
    GRAFT_ASSERT(strip.size <= strip_rows_ && keys.size <= block_keys_);
    const source_rows_t queries{.data = task.queries + strip.begin * head_size_,
                                .stride = bytes_of(dnnl_f32, head_size_)};
    keys_.multiply(task.frame, block.keys, {block.keys.group, block.keys.depth, keys},
                   block.staged_keys,
                   {.a = queries,
                    .c = task.scores.data,
                    .c_stride = task.scores.stride,
                    .rows = strip.size,
                    .ahead = ahead},
                   key_scratch_.in(task.frame.scratch, task.worker));

    const range_t rows = {task.first_row + strip.begin, strip.size};
    if (scales_scores_)
        scale_scores_.run(task.frame, task.program_scratch, rows, keys, {&task.scores, 1});
    if (modifies_scores_ && live.unmasked < keys.size)
        modify_scores_.run(
            task.frame, task.program_scratch, rows,
            {keys.begin + live.unmasked, keys.size - live.unmasked},
            std::array{tile_t{task.scores.data + live.unmasked, task.scores.stride}});
    softmax_.absorb({task.scores.data, task.scores.stride, strip.size, keys.size},
                    task.state.from_row(strip.begin));
}

/// Adds P V to the strip's weighted values.
void attention_kernel_t::weigh(const task_t &task, range_t strip, block_t &block, range_t keys,
                               const simd::lookahead_t &ahead) const {
    const source_rows_t terms{.data = task.scores.data,
                              .stride = bytes_of(dnnl_f32, task.scores.stride)};
    values_.multiply(task.frame, block.values, {block.values.group, keys, block.values.cols},
                     block.staged_values,
                     {.a = terms,
                      .c = task.state.from_row(strip.begin).weighted,
                      .c_stride = task.state.stride,
                      .rows = strip.size,
                      .accumulate = true,
                      .ahead = ahead},
                     value_scratch_.in(task.frame.scratch, task.worker));
}

/// Divides the weighted values by their sums and stores them, and the log-sum-exp if it is wanted.
void attention_kernel_t::finish(const frame_t &frame, int worker, range_t rows,
                                const simd::softmax_state_t &state) const {
    std::byte *scratch = program_scratch_.in(frame.scratch, worker);
    softmax_.normalize(state, rows.size, inf_as_zero_);
    store_result_.run(frame, scratch, rows, {0, value_size_},
                      std::array{tile_t{state.weighted, state.stride}});
    if (!has_statistics_) return;

    // The sums are no longer needed, so their logarithms take their place.
    float *log_sums = state.sums;
    for (int64_t row = 0; row < rows.size; ++row) {
        const simd::softmax_total_t total(state.peaks[row], state.sums[row], inf_as_zero_);
        log_sums[row] = total.log_sum();
    }
    store_statistics_.run(frame, scratch, rows, {0, 1}, std::array{tile_t{log_sums, 1}});
}

} // namespace graft
