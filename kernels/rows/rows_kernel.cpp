#include "kernels/rows/rows_kernel.hpp"

#include "kernels/rows/region.hpp"

namespace graft {

refusal_t rows_kernel_t::compile_impl(const context_t &context) {
    if (const refusal_t refusal = std::exchange(builder_, nullptr)->build(program_)) return refusal;
    will_access(program_.reads(), program_.writes());

    const int64_t rows = program_.rows(), cols = program_.cols();
    const int workers = workers_for(
        program_.cycles_per_element() * static_cast<double>(rows * cols), context.threads);
    // Enough tasks to even out the threads, cut from the rows as long as there are any.
    const int64_t tasks = workers == 1 ? 1 : 8 * workers;
    task_rows_ = round_up(ceil_div(rows, tasks), rows >= 16 * tasks ? 8 : 1);
    const int64_t row_tasks = ceil_div(rows, task_rows_);
    task_cols_ =
        round_up(ceil_div(cols, std::max<int64_t>(tasks / row_tasks, 1)), program_.col_unit());
    tasks_per_row_ = ceil_div(cols, task_cols_);
    will_split({workers, row_tasks * tasks_per_row_});
    scratch_ = reserve_scratch(program_.scratch_bytes(), workers);
    return nullptr;
}

void rows_kernel_t::execute_impl(const call_t &call) const {
    call.parallel_for(split(), [this](const frame_t &frame, int64_t task, int worker) {
        program_.run(frame, scratch_.of(frame, worker),
                     range_t::block(task / tasks_per_row_, task_rows_, program_.rows()),
                     range_t::block(task % tasks_per_row_, task_cols_, program_.cols()));
    });
}

refusal_t lower_rows(context_t &context, const match_t &match, kernel_list_t &kernels) {
    program_builder_t builder;
    region_t region(context, builder);
    for (const int node : match.nodes)
        if (const refusal_t refusal = region.add(node)) return refusal;
    region.store_results(span_of(match.nodes));
    return emit<rows_kernel_t>(context, kernels, "rows", builder);
}

refusal_t emit_copy(const context_t &context, kernel_list_t &kernels, const tensor_t &from,
                    const tensor_t &to) {
    if (to.empty() || from.same_place(to)) return nullptr;
    program_builder_t builder;
    builder.store(builder.load(from), to);
    return emit<rows_kernel_t>(context, kernels, "copy", builder);
}

} // namespace graft
