#include "kernels/rows/rows_kernel.hpp"

#include "graph/op_classes.hpp"
#include "kernels/indexing/integer_kernel.hpp"
#include "kernels/rows/column_reduction.hpp"
#include "kernels/rows/region.hpp"

namespace graft {

std::optional<tensor_t> as_words(tensor_t tensor, int64_t axis) {
    const int64_t bits = bits_of(tensor.type);
    // A shorter run may be copied word by word, which would have to be aligned.
    constexpr int64_t least_bits = 8 * cache_line;
    if (bits >= 32 || tensor.strides[axis] != 1 || tensor.dims[axis] * bits < least_bits)
        return std::nullopt;
    bool is_whole = true;
    const auto count_words = [&](int64_t &elements) {
        is_whole &= elements * bits % 32 == 0;
        elements = elements * bits / 32;
    };
    count_words(tensor.offset);
    for (int64_t each = 0; each < tensor.rank(); ++each)
        if (tensor.dims[each] > 1)
            count_words(each == axis ? tensor.dims[each] : tensor.strides[each]);
    tensor.type = dnnl_s32;
    return is_whole ? std::optional(tensor) : std::nullopt;
}

refusal_t rows_kernel_t::compile_impl(const context_t &context) {
    // The builder is the caller's, and need not outlive the compile.
    const program_builder_t *builder = std::exchange(builder_, nullptr);
    if (const refusal_t refusal = builder->build(program_)) return refusal;
    will_access(program_.reads(), program_.writes());

    const double cycles =
        program_.cycles_per_element() * static_cast<double>(program_.rows() * program_.cols());
    const int workers = workers_for(cycles, context.machine.cores);
    const bool has_too_few_rows = workers > 1 && program_.rows() < 2 * workers;
    if (has_too_few_rows && program_.shareable_blocks() > 1)
        share_out_reductions(cycles, workers);
    else
        share_out_blocks(cycles, workers);
    scratch_ = reserve_private(program_.scratch_bytes(), split_.workers);
    return nullptr;
}

/// Tasks are cut from the rows as long as there are enough, and then from the columns too.
void rows_kernel_t::share_out_blocks(double cycles, int workers) {
    const int64_t rows = program_.rows();
    const int64_t cols = program_.cols();
    const int64_t wanted_tasks = tasks_for(workers);

    task_rows_ = round_up(ceil_div(rows, wanted_tasks), program_.row_unit());
    const int64_t row_tasks = ceil_div(rows, task_rows_);

    const int64_t wanted_per_row = std::max<int64_t>(wanted_tasks / row_tasks, 1);
    task_cols_ = round_up(ceil_div(cols, wanted_per_row), program_.col_unit());
    tasks_per_row_ = ceil_div(cols, task_cols_);

    const int64_t tasks = row_tasks * tasks_per_row_;
    const auto task_elements = static_cast<double>(task_rows_ * std::min(task_cols_, cols));
    split_ = will_run(name_, {.split = {workers, tasks},
                              .cycles = cycles,
                              .task_cycles = task_elements * program_.cycles_per_element()});
}

/// For a few long rows: a task reduces a part of one, and a second loop finishes each.
void rows_kernel_t::share_out_reductions(double cycles, int workers) {
    const int64_t rows = program_.rows();
    const int64_t blocks = program_.shareable_blocks();
    task_blocks_ = ceil_div(blocks, ceil_div(tasks_for(workers), rows));
    tasks_per_row_ = ceil_div(blocks, task_blocks_);

    // The last block of a row is not shared out: the second loop runs it.
    const int64_t blocks_per_row = blocks + 1;
    const double block_cycles = cycles / static_cast<double>(rows * blocks_per_row);
    const int64_t tasks = rows * tasks_per_row_;
    split_ = will_run(name_, {.split = {workers, tasks},
                              .cycles = cycles,
                              .task_cycles = block_cycles * static_cast<double>(task_blocks_)});
    const int finishers = workers_for(block_cycles * static_cast<double>(rows), workers);
    finishing_ = will_run("row totals", {.split = {finishers, rows}, .task_cycles = block_cycles});
    totals_ = reserve_shared(tasks * program_.totals_per_part() * int64_t{sizeof(double)});
}

void rows_kernel_t::execute_impl(const call_t &call) const {
    if (task_blocks_ > 0) return reduce_in_parts(call);
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
        program_.run(frame, scratch_.in(frame.scratch, worker),
                     range_t::block(task / tasks_per_row_, task_rows_, program_.rows()),
                     range_t::block(task % tasks_per_row_, task_cols_, program_.cols()));
    });
}

void rows_kernel_t::reduce_in_parts(const call_t &call) const {
    call.parallel_for(split_, [this](const frame_t &frame, int64_t task, int worker) {
        const range_t blocks =
            range_t::block(task % tasks_per_row_, task_blocks_, program_.shareable_blocks());
        double *totals = totals_.in<double>(frame.scratch) + task * program_.totals_per_part();
        program_.reduce_part(frame, scratch_.in(frame.scratch, worker), task / tasks_per_row_,
                             blocks, totals);
    });
    call.parallel_for(finishing_, [this](const frame_t &frame, int64_t row, int worker) {
        const auto per_row = static_cast<size_t>(tasks_per_row_ * program_.totals_per_part());
        const std::span<const double> totals(totals_.in<double>(frame.scratch) + row * per_row,
                                             per_row);
        program_.finish_row(frame, scratch_.in(frame.scratch, worker), row, totals);
    });
}

refusal_t lower_rows(context_t &context, const match_t &match, kernel_list_t &kernels) {
    const bool is_lone_reduction =
        match.nodes.size() == 1 && ops::reductions.has(context.op(match.nodes[0]).kind);
    if (is_lone_reduction &&
        emit_column_reduction(context, kernels, axes_reduction_t::of(context, match.nodes[0])) ==
            nullptr)
        return nullptr;
    program_builder_t builder(context.machine);
    region_t region(context, builder);
    for (const int node : match.nodes)
        if (const refusal_t refusal = region.add(node)) return refusal;
    region.store_results_for_products(span_of(match.nodes));
    return emit<rows_kernel_t>(context, kernels, "rows", builder);
}

refusal_t emit_copy(const context_t &context, kernel_list_t &kernels, const tensor_t &from,
                    const tensor_t &to) {
    if (to.empty() || from.same_place(to)) return nullptr;
    // A row program carries an s32 or a boolean as it is, and cannot hold an s64.
    const bool converts_to_integer =
        from.type != to.type && (to.type == dnnl_s32 || to.type == dnnl_boolean);
    if (to.type == dnnl_s64 || converts_to_integer)
        return emit_integer_cast(context, kernels, from, to);

    if (from.type == to.type && from.dims == to.dims && bits_of(to.type) < 32) {
        tensor_t merged_from = from.transposed(to.memory_order());
        tensor_t merged_to = to.transposed(to.memory_order());
        merge_axes(merged_to.dims, std::array{&merged_from.strides, &merged_to.strides});
        merged_from.dims = merged_to.dims;
        for (int64_t axis = 0; axis < merged_to.rank(); ++axis) {
            const std::optional<tensor_t> from_words = as_words(merged_from, axis);
            const std::optional<tensor_t> to_words = as_words(merged_to, axis);
            if (from_words && to_words) return emit_copy(context, kernels, *from_words, *to_words);
        }
    }

    program_builder_t builder(context.machine);
    builder.store(builder.load(from), to);
    return emit<rows_kernel_t>(context, kernels, "copy", builder);
}

} // namespace graft
