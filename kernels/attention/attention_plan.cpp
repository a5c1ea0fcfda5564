// The compile half of attention_kernel_t.
#include <algorithm>
#include <numeric>

#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "kernels/attention/attention_kernel.hpp"
#include "kernels/rows/region.hpp"

namespace graft {
namespace {

/// With more keys, the scores of two usual tiles would no longer stay in L1.
constexpr int64_t l1_floats_per_block_key = 16;
/// Longer blocks gain nothing, and make a causal mask waste more of the last one.
constexpr int64_t longest_block = 512;
/// A task with fewer rows spends too much of its time packing keys and values.
constexpr int64_t efficient_task_rows = 48;
/// A part with fewer keys is not worth the merging of its result.
constexpr int64_t least_part_keys = 64;
/// What the softmax adds to the cost of each score.
constexpr double cycles_per_exponential = 1.5;

/// Whether all that the modifiers know of a key is on which side of a threshold its index lies.
bool has_one_edge(const context_t &context, const indices_t &modifiers,
                  const row_program_t &program) {
    constexpr kinds_t thresholds = {kind_t::GreaterEqual, op_kind(graft_op_greater),
                                    op_kind(graft_op_less), op_kind(graft_op_less_equal)};
    int comparisons = 0;
    for (const int node : modifiers) {
        const op_t &op = context.op(node);
        const int64_t rank = context.output(node).rank();
        const bool is_key_index = op.kind == kind_t::GenIndex &&
                                  resolve_axis(op, op.get<int64_t>(attr_t::axis), rank) == rank - 1;
        if (!is_key_index) continue;
        const int key_index = context.graph.nodes[node].outputs[0];
        for (const int reader : context.graph.values[key_index].consumers) {
            if (!thresholds.has(context.op(reader).kind)) return false;
            ++comparisons;
            if (comparisons > 1) return false;
        }
    }
    return program.memory_ignores_columns();
}

/// Whether the values of the scores reach the softmax through one Select, and through nothing else.
bool is_one_select(const graph_t &graph, const attention_problem_t &problem) {
    const int last = graph.values[problem.logits].producer;
    const auto is_last_or_index = [&](int reader) {
        return reader == last || graph.nodes[reader].kind() == kind_t::GenIndex;
    };
    return graph.nodes[last].kind() == kind_t::Select &&
           std::ranges::all_of(graph.values[problem.raw].consumers, is_last_or_index);
}

/// Keys or values that are codes are decoded to f32.
dot_operands_t operands_with(const context_t &context, data_type_t left, const tensor_t &right) {
    return {.source = is_float(left) ? left : dnnl_f32,
            .weights = is_float(right.type) ? right.type : dnnl_f32,
            .fpmath = context.graph.settings.fpmath};
}

} // namespace

refusal_t attention_kernel_t::compile_impl(const context_t &context) {
    key_count_ = problem_->scores.back();
    head_size_ = problem_->queries.dim(-1);
    value_size_ = problem_->result.dim(-1);
    softmax_ = simd::online_softmax();
    panel_cols_ = panel_cols();
    const dims_t order = arrange_rows();
    const dot_operands_t of_scores = operands_with(context, problem_->queries.type, problem_->keys);
    // A MatMul has operands of one type, so the probabilities have that of the values.
    const dot_operands_t of_values =
        operands_with(context, problem_->values.type, problem_->values);
    strip_rows_ = std::max(least_strip_rows, choose_dot(of_scores).mr);
    // Scaled, queries in bf16 would be rounded a second time.
    scales_scores_ = problem_->scaling != no_node && problem_->queries.type == dnnl_bf16 &&
                     group_rows_ > least_strip_rows &&
                     choose_dot(of_scores).arithmetic == simd::arithmetic_t::bf16;
    if (const refusal_t refusal = compile_programs(context, order)) return refusal;
    if (const refusal_t refusal = compile_modifiers(context, order)) return refusal;
    int64_t program_bytes = 0;
    for (const row_program_t *program :
         {&load_queries_, &scale_scores_, &modify_scores_, &store_result_, &store_statistics_}) {
        program_bytes = std::max(program_bytes, program->scratch_bytes());
        will_access(program->reads(), program->writes());
    }

    split_work(context.machine);
    keys_ = plan_operand(context, order, problem_->keys, problem_->key_quantization,
                         {head_size_, block_keys_, task_rows_, packs_, of_scores});
    values_ = plan_operand(context, order, problem_->values, problem_->value_quantization,
                           {block_keys_, value_size_, task_rows_, packs_, of_values});
    key_scratch_ = reserve_private(keys_.scratch_bytes(), split_.workers);
    value_scratch_ = reserve_private(values_.scratch_bytes(), split_.workers);
    queries_ = reserve_private(bytes_of(dnnl_f32, task_rows_ * head_size_), split_.workers);
    scores_ = reserve_private(bytes_of(dnnl_f32, strip_rows_ * (block_keys_ + panel_cols_)),
                              split_.workers);
    // A row's state is its weighted values, its peak and its sum.
    const int64_t state_floats_per_row = round_up(value_size_, panel_cols_) + 2;
    const int64_t state_bytes = bytes_of(dnnl_f32, task_rows_ * state_floats_per_row);
    if (key_parts_ > 1)
        partial_states_ = reserve_shared(state_bytes, split_.tasks);
    else
        states_ = reserve_private(state_bytes, split_.workers);
    program_scratch_ = reserve_private(program_bytes, split_.workers);
    return nullptr;
}

/// Sorts the query rows into groups. Returns the axes of the scores in the order of the loops:
/// those that tell groups apart, then those of the rows within a group, then that of the keys.
dims_t attention_kernel_t::arrange_rows() {
    small_vector_t<const tensor_t *> operands = {&problem_->keys, &problem_->values};
    for (const auto *quantization : {&problem_->key_quantization, &problem_->value_quantization}) {
        if (!*quantization) continue;
        operands.push_back(&(*quantization)->scales);
        if ((*quantization)->zero_points) operands.push_back(&*(*quantization)->zero_points);
    }
    dims_t order;
    dims_t row_axes;
    group_rows_ = 1;
    for (int64_t axis = 0; axis + 1 < std::ssize(problem_->scores); ++axis) {
        const int64_t size = problem_->scores[axis];
        const auto is_broadcast = [&](const tensor_t *operand) {
            return operand->stride(axis) == 0;
        };
        const bool shares_keys_and_values =
            size == 1 || std::ranges::all_of(operands, is_broadcast);
        if (shares_keys_and_values) {
            row_axes.push_back(axis);
            group_rows_ *= size;
        } else {
            order.push_back(axis);
        }
    }
    group_dims_ = permuted(problem_->scores, order);
    order.insert(order.end(), row_axes.begin(), row_axes.end());
    const int64_t key_axis = std::ssize(order);
    order.push_back(key_axis);
    return order;
}

program_builder_t::term_t attention_kernel_t::scaled(const context_t &context,
                                                     program_builder_t &builder,
                                                     program_builder_t::term_t term) const {
    if (problem_->scaling == no_node) return term;
    const bool divides = context.op(problem_->scaling).kind == kind_t::Divide;
    return builder.apply(divides ? "divide" : "multiply", {term, builder.load(problem_->scale)});
}

/// Builds the elementwise work around the two products: loading the queries, scaling them or the
/// scores, and storing the results.
refusal_t attention_kernel_t::compile_programs(const context_t &context, const dims_t &order) {
    const auto build_store = [&](row_program_t &program, const tensor_t &tensor) {
        return build_tile_store(program, tensor, order, context.machine);
    };
    program_builder_t queries(context.machine);
    const program_builder_t::term_t loaded = queries.load(problem_->queries);
    queries.store_in_tile(scales_scores_ ? loaded : scaled(context, queries, loaded),
                          problem_->queries.dims);
    for (const refusal_t refusal :
         {queries.build(load_queries_, problem_->queries.dims, order),
          build_store(store_result_, problem_->result),
          problem_->statistics ? build_store(store_statistics_, *problem_->statistics) : nullptr})
        if (refusal) return refusal;
    if (!scales_scores_) return nullptr;

    program_builder_t scores(context.machine);
    scores.store_in_tile(scaled(context, scores, scores.tile(0, problem_->scores)),
                         problem_->scores);
    return scores.build(scale_scores_, problem_->scores, order);
}

refusal_t attention_kernel_t::compile_modifiers(const context_t &context, const dims_t &order) {
    modifies_scores_ = !problem_->modifiers.empty();
    if (!modifies_scores_) return nullptr;
    program_builder_t builder(context.machine);
    region_t region(context, builder);
    const bool selects = std::ranges::any_of(
        problem_->modifiers, [&](int node) { return context.op(node).kind == kind_t::Select; });
    program_builder_t::term_t raw = builder.tile(0, problem_->scores);
    // Without a mask to skip, the modifiers see every score, and can scale it in the same pass.
    if (scales_scores_ && !selects) {
        raw = scaled(context, builder, raw);
        scales_scores_ = false;
    }
    region.define(problem_->raw, raw);
    bool compares_scores = false;
    for (const int node : problem_->modifiers) {
        if (const refusal_t refusal = region.add(node)) return refusal;
        compares_scores |=
            ops::comparisons.has(context.op(node).kind) && is_float(context.input(node, 0).type);
    }
    // Masked keys are found by their swallowing a NaN, which a comparison would do as well.
    may_skip_keys_ = selects && !compares_scores;
    only_masks_ = may_skip_keys_ && is_one_select(context.graph, *problem_);
    builder.store_in_tile(region.term_of(problem_->logits), problem_->scores);
    if (const refusal_t refusal = builder.build(modify_scores_, problem_->scores, order))
        return refusal;
    mask_has_one_edge_ = has_one_edge(context, problem_->modifiers, modify_scores_);
    return nullptr;
}

/// The cost of a task with so many rows and keys. It brings in each key and value once.
double attention_kernel_t::cycles_of(int64_t rows, int64_t keys) const {
    const auto features = static_cast<double>(head_size_ + value_size_);
    const double per_score = features * cycles_per_multiply_add + cycles_per_exponential;
    const double fetching = features * sizeof(float) * cycles_per_byte;
    return static_cast<double>(keys) * (static_cast<double>(rows) * per_score + fetching);
}

/// Chooses the rows and keys of a task, the keys of a block, and whether blocks are packed.
void attention_kernel_t::split_work(const machine_t &machine) {
    const int64_t groups = product(group_dims_);
    const double cycles = static_cast<double>(groups) * cycles_of(group_rows_, key_count_);
    const int workers = workers_for(cycles, machine.cores);

    // A block of keys and values takes a block of L2. A task's queries and results take half as
    // much again, since they only stream through, and more rows mean less packing.
    const int64_t rows_in_l2 = machine.l2_block_floats() / (head_size_ + value_size_);
    // Several tasks for each worker even out what a causal mask makes uneven.
    const int64_t tasks_per_worker = may_skip_keys_ ? 8 : 4;
    const int64_t wanted_tasks = workers == 1 ? 1 : tasks_per_worker * workers;
    const int64_t wanted_rows = std::min(rows_in_l2 * 3 / 2, groups * group_rows_ / wanted_tasks);
    const int64_t most_rows = std::clamp(wanted_rows, efficient_task_rows, max_task_rows);
    task_rows_ = std::min(group_rows_, even_block(group_rows_, most_rows, strip_rows_));
    // Smaller tasks are still better than idle workers.
    const int64_t workers_per_group = workers / groups;
    if (ceil_div(group_rows_, task_rows_) < workers_per_group) {
        const int64_t rows_per_worker = ceil_div(group_rows_, workers_per_group);
        task_rows_ = std::min(task_rows_, std::max(rows_per_worker, strip_rows_));
    }
    row_tasks_per_group_ = ceil_div(group_rows_, task_rows_);
    // Packing pays only if more than one strip reads the block.
    packs_ = task_rows_ > least_strip_rows;

    const int64_t row_tasks = groups * row_tasks_per_group_;
    split_keys(row_tasks, workers);
    const int64_t task_keys = std::min(keys_per_part_, key_count_);
    // Read in place, a block of floats is half the size, as the next one is arriving beside it.
    const bool are_codes = problem_->key_quantization && problem_->value_quantization;
    const int64_t keys_in_l2 = packs_ || are_codes ? rows_in_l2 : rows_in_l2 / 2;
    const int64_t keys_in_l1 = machine.l1_floats() / l1_floats_per_block_key;
    const int64_t max_block_keys = std::min(keys_in_l2, keys_in_l1);
    block_keys_ = even_block(task_keys, std::min(max_block_keys, longest_block), panel_cols_);

    const int64_t tasks = row_tasks * key_parts_;
    split_ = will_run(name(), {.split = {workers, tasks},
                               .cycles = cycles,
                               .task_cycles = cycles_of(task_rows_, task_keys)});
    if (key_parts_ > 1) plan_merging(row_tasks);
}

/// With too few tasks to go round, as in decoding, the keys are shared out too (flash decoding).
void attention_kernel_t::split_keys(int64_t row_tasks, int workers) {
    keys_per_part_ = round_up(key_count_, panel_cols_);
    const auto predicted_cycles = [&](int64_t part_keys) {
        const int64_t parts = ceil_div(key_count_, part_keys);
        const loop_t loop{.split = {workers, row_tasks * parts},
                          .task_cycles = cycles_of(task_rows_, std::min(part_keys, key_count_))};
        return loop.predicted_cycles() + (parts > 1 ? barrier_cycles(workers) : 0);
    };
    // As many parts as fill one round, and the fewest that give all workers the same number.
    const int64_t to_fill = std::max<int64_t>(workers / row_tasks, 1);
    // With more rounds than this, an uneven last one is a small share of the time.
    constexpr int few_rounds = 4;
    const bool has_few_rounds = row_tasks < few_rounds * workers;
    const int64_t to_even_out =
        has_few_rounds ? workers / std::gcd<int64_t>(row_tasks, workers) : 1;
    for (const int64_t parts : {to_fill, to_even_out}) {
        const int64_t keys =
            round_up(std::max(ceil_div(key_count_, parts), least_part_keys), panel_cols_);
        if (predicted_cycles(keys) < predicted_cycles(keys_per_part_)) keys_per_part_ = keys;
    }
    key_parts_ = ceil_div(key_count_, keys_per_part_);
}

/// Shares out the second loop of flash decoding, which merges the parts of each row.
void attention_kernel_t::plan_merging(int64_t row_tasks) {
    // Each part of a row comes from another core, and is scaled by an exponential of its own.
    constexpr double cycles_per_part = 100;
    const double fetching = static_cast<double>(value_size_) * sizeof(float) * cycles_per_byte;
    const double row_cycles = static_cast<double>(key_parts_) * (cycles_per_part + fetching);
    const int64_t rows = product(group_dims_) * group_rows_;
    const int workers = workers_for(row_cycles * static_cast<double>(rows), split_.workers);

    const int64_t workers_per_row_task = ceil_div(workers, row_tasks);
    merge_task_rows_ = ceil_div(task_rows_, workers_per_row_task);
    const int64_t tasks = row_tasks * ceil_div(task_rows_, merge_task_rows_);
    merge_split_ = will_run("attention merge",
                            {.split = {workers, tasks},
                             .task_cycles = row_cycles * static_cast<double>(merge_task_rows_)});
}

/// Views the keys or the values as one matrix for each group.
attention_operand_t attention_kernel_t::plan_operand(const context_t &context, const dims_t &order,
                                                     const tensor_t &tensor,
                                                     std::optional<quantization_t> quantization,
                                                     const attention_operand_t::use_t &use) {
    dims_t axes(order.begin(), order.begin() + std::ssize(group_dims_));
    axes.insert(axes.end(), {tensor.rank() - 2, tensor.rank() - 1});
    const auto by_group = [&](const tensor_t &read) {
        will_read(read);
        return read.transposed(axes);
    };
    if (quantization) quantization->rearrange(by_group);
    return {by_group(tensor), quantization, use, context.machine};
}

refusal_t lower_attention(context_t &context, const match_t &match, kernel_list_t &kernels) {
    attention_problem_t problem;
    if (const refusal_t refusal = describe_attention(context, match, problem)) return refusal;
    return emit<attention_kernel_t>(context, kernels, problem);
}

} // namespace graft
