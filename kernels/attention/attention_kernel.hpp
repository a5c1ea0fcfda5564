// Flash attention: softmax(modify(Q K)) V with an online softmax, which never holds the scores of
// more than a few rows and keys.
#pragma once

#include "kernels/attention/operand.hpp"
#include "kernels/attention/problem.hpp"
#include "kernels/rows/program.hpp"
#include "kernels/simd/online_softmax.hpp"

namespace graft {

/// A group is all the query rows that share their keys and values, whichever heads they belong to.
/// A task takes some rows of one group through the keys a block at a time, and a strip of those
/// rows goes from scores to weighted values while it is in L1.
class attention_kernel_t final : public kernel_base_t {
public:
    /// The problem is needed until the kernel is compiled.
    explicit attention_kernel_t(const attention_problem_t &problem)
        : problem_(&problem), inf_as_zero_(problem.inf_as_zero),
          has_statistics_(problem.statistics) {}

    const char *name() const override { return "attention"; }

private:
    static constexpr int64_t strip_rows = 2 * mr;
    static constexpr int64_t max_task_rows = 32 * strip_rows;

    struct task_t;
    struct block_t;
    using strips_t = boost::container::static_vector<range_t, max_task_rows / strip_rows>;

    refusal_t compile_impl(const context_t &context) override;
    void execute_impl(const call_t &call) const override;

    dims_t arrange_rows();
    refusal_t compile_programs(const context_t &context, const dims_t &order);
    double cycles_of(int64_t rows, int64_t keys) const;
    void split_work(const machine_t &machine);
    void split_keys(int64_t row_tasks, int workers);
    void plan_merging(int64_t row_tasks);
    attention_operand_t plan_operand(const context_t &context, const dims_t &order,
                                     const tensor_t &tensor,
                                     std::optional<quantization_t> quantization, int64_t depth,
                                     int64_t cols);

    range_t rows_of(int64_t row_task) const;
    range_t keys_of(int64_t task) const;
    block_t block_at(int64_t task, int64_t key) const;
    simd::softmax_state_t state_at(const frame_t &frame, int64_t slot) const;
    void attend(const frame_t &frame, int64_t index, int worker) const;
    void attend_block(const task_t &task, strips_t &strips, const block_t &block,
                      const block_t &next, int64_t last_key) const;
    range_t probe(const task_t &task, range_t rows, range_t keys) const;
    range_t live_keys(const task_t &task, range_t strip, range_t block) const;
    void score(const task_t &task, range_t strip, const std::byte *keys, range_t live,
               const simd::lookahead_t &ahead) const;
    void weigh(const task_t &task, range_t strip, const std::byte *values, int64_t count,
               const simd::lookahead_t &ahead) const;
    void merge(const frame_t &frame, int64_t task, int worker) const;
    void finish(const frame_t &frame, int worker, range_t rows,
                const simd::softmax_state_t &state) const;

    const attention_problem_t *problem_;
    bool inf_as_zero_, has_statistics_;
    dims_t group_dims_;
    int64_t group_rows_ = 0;
    int64_t key_count_ = 0;
    int64_t head_size_ = 0;
    int64_t value_size_ = 0;
    attention_operand_t keys_, values_;

    row_program_t load_queries_, modify_scores_, store_result_, store_statistics_;
    bool modifies_scores_ = false;
    bool may_skip_keys_ = false;
    bool mask_has_one_edge_ = false; ///< Keys between two masked ones are masked too.
    simd::online_softmax_t softmax_{};

    bool packs_ = false;
    int64_t panel_cols_ = 0;
    int64_t task_rows_ = 0;
    int64_t tasks_per_group_ = 0;
    int64_t block_keys_ = 0;
    int64_t key_parts_ = 1; ///< Above one, tasks share rows and a second step merges them.
    int64_t part_keys_ = 0;
    int64_t merged_rows_ = 0; ///< Of a task of that step.
    split_t split_;
    split_t merging_;

    private_scratch_t key_scratch_, value_scratch_, queries_, scores_, states_, program_scratch_;
    shared_scratch_t
        partial_states_; ///< In place of `states_` if keys are shared out: for each task.
};

refusal_t lower_attention(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
