// Flash attention: softmax(modify(Q K)) V with an online softmax, which never holds the scores of
// more than a few rows and keys.
#pragma once

#include "kernels/attention/operand.hpp"
#include "kernels/attention/problem.hpp"
#include "kernels/rows/program_builder.hpp"
#include "kernels/simd/online_softmax.hpp"

namespace graft {

/// A group is all the query rows that share their keys and values, whichever heads they belong to.
/// A task takes some rows of one group through the keys a block at a time, and a strip of those
/// rows goes from scores to weighted values while it is in L1.
///
/// A row task is one such range of rows. In flash decoding its keys are cut into parts as well,
/// with a task for each part, and a second parallel loop merges their softmax states.
class attention_kernel_t final : public kernel_base_t {
public:
    /// The problem is needed until the kernel is compiled.
    explicit attention_kernel_t(const attention_problem_t &problem)
        : problem_(&problem), inf_as_zero_(problem.inf_as_zero),
          has_statistics_(problem.statistics) {}

    const char *name() const override { return "attention"; }

private:
    /// Two tiles of the usual microkernel, MR rows each.
    static constexpr int64_t least_strip_rows = 2 * mr;
    /// Bounds the list of a task's strips, so that it can live on the stack.
    static constexpr int64_t max_task_rows = 32 * least_strip_rows;

    struct task_t;
    struct block_t;
    struct live_keys_t;
    struct strip_t {
        range_t rows;             ///< Within the task.
        bool starts_unmasked;     ///< Its mask has one edge, and lets the very first keys through.
        bool is_finished = false; ///< It needs no further keys.
    };
    using strips_t = boost::container::static_vector<strip_t, max_task_rows / least_strip_rows>;

    refusal_t compile_impl(const context_t &context) override;
    void execute_impl(const call_t &call) const override;

    dims_t arrange_rows();
    program_builder_t::term_t scaled(const context_t &context, program_builder_t &builder,
                                     program_builder_t::term_t term) const;
    refusal_t compile_programs(const context_t &context, const dims_t &order);
    refusal_t compile_modifiers(const context_t &context, const dims_t &order);
    double cycles_of(int64_t rows, int64_t keys) const;
    void split_work(const machine_t &machine);
    void split_keys(int64_t row_tasks, int workers);
    void plan_merging(int64_t row_tasks);
    attention_operand_t plan_operand(const context_t &context, const dims_t &order,
                                     const tensor_t &tensor,
                                     std::optional<quantization_t> quantization,
                                     const attention_operand_t::use_t &use);

    range_t rows_of(int64_t row_task) const;
    range_t keys_of(int64_t task) const;
    block_t block_at(int64_t task, int64_t key) const;
    simd::softmax_state_t state_at(const frame_t &frame, int64_t slot) const;
    void attend(const frame_t &frame, int64_t index, int worker) const;
    void attend_block(const task_t &task, strips_t &strips, block_t block, const block_t &next,
                      int64_t last_key) const;
    range_t probe(const task_t &task, range_t rows, range_t keys) const;
    bool are_ends_masked(const task_t &task, range_t rows, range_t keys) const;
    bool is_unmasked(const task_t &task, range_t strip, int64_t end) const;
    live_keys_t find_live_keys(const task_t &task, const strip_t &strip, range_t block) const;
    range_t live_range(const task_t &task, range_t strip, range_t block) const;
    void score(const task_t &task, range_t strip, block_t &block, const live_keys_t &live,
               const simd::lookahead_t &ahead) const;
    void weigh(const task_t &task, range_t strip, block_t &block, range_t keys,
               const simd::lookahead_t &ahead) const;
    void merge(const frame_t &frame, int64_t task, int worker) const;
    void finish(const frame_t &frame, int worker, range_t rows,
                const simd::softmax_state_t &state) const;

    const attention_problem_t *problem_;
    bool inf_as_zero_;    ///< A row whose keys are all masked gives zeros instead of NaN.
    bool has_statistics_; ///< The log-sum-exp of each row is an output too.
    dims_t group_dims_;   ///< The sizes of the axes that tell groups apart.
    int64_t group_rows_ = 0;
    int64_t key_count_ = 0;
    int64_t head_size_ = 0;
    int64_t value_size_ = 0;
    attention_operand_t keys_;
    attention_operand_t values_;

    row_program_t load_queries_;  ///< Into a tile of f32, scaled if the scores are.
    row_program_t scale_scores_;  ///< Where the queries cannot be.
    row_program_t modify_scores_; ///< The elementwise ops before the softmax, such as masks.
    row_program_t store_result_;
    row_program_t store_statistics_;
    bool scales_scores_ = false;
    bool modifies_scores_ = false;
    bool only_masks_ = false;        ///< The modifiers replace some scores, and change no others.
    bool may_skip_keys_ = false;     ///< `probe` can tell which keys are masked.
    bool mask_has_one_edge_ = false; ///< Keys between two masked ones are masked too.
    simd::online_softmax_t softmax_{};

    bool packs_ = false;     ///< Blocks of keys and values are packed, rather than read in place.
    int64_t panel_cols_ = 0; ///< The width of a packed panel.
    int64_t strip_rows_ = least_strip_rows;
    int64_t task_rows_ = 0;
    int64_t row_tasks_per_group_ = 0;
    int64_t block_keys_ = 0; ///< The keys of one step of the online softmax.
    int64_t key_parts_ = 1;  ///< Above one, tasks share rows and a second loop merges them.
    int64_t keys_per_part_ = 0;
    int64_t merge_task_rows_ = 0;
    split_t split_;
    split_t merge_split_;

    private_scratch_t key_scratch_;
    private_scratch_t value_scratch_;
    private_scratch_t queries_; ///< Of one task.
    private_scratch_t scores_;  ///< Of one strip against one block.
    private_scratch_t states_;  ///< The online softmax of one task's rows.
    private_scratch_t program_scratch_;
    /// One for each task, in place of `states_`, if the keys are cut into parts.
    shared_scratch_t partial_states_;
};

refusal_t lower_attention(context_t &context, const match_t &match, kernel_list_t &kernels);

} // namespace graft
