#include "kernels/indexing/strided_walk.hpp"

namespace graft {

strided_walk_t::strided_walk_t(const dims_t &dims,
                               const small_vector_t<dims_t, max_tensors> &strides) {
    const dims_t order = tensor_t{.dims = dims, .strides = strides[0]}.memory_order();
    outer_dims_ = permuted(dims, order);
    for (const dims_t &list : strides)
        strides_.push_back(permuted(list, order));

    small_vector_t<dims_t *, max_tensors> lists;
    for (dims_t &list : strides_)
        lists.push_back(&list);
    merge_axes(outer_dims_, span_of(lists));

    if (outer_dims_.empty()) {
        std::ranges::fill(strides_, dims_t{0});
        return;
    }
    inner_dim_ = outer_dims_.back();
    outer_dims_.pop_back();
}

loop_t strided_walk_t::share_out(double cycles_per_element, int cores) {
    const int64_t elements = product(outer_dims_) * inner_dim_;
    const double cycles = cycles_per_element * static_cast<double>(elements);
    const int workers = workers_for(cycles, cores);
    // Whole cache lines of the narrowest type, so that two workers seldom write to one.
    task_elements_ = round_up(ceil_div(elements, tasks_for(workers)), cache_line);
    return loop_t::of_items(elements, task_elements_, cycles, workers);
}

void strided_walk_t::for_each_run(int64_t task, int64_t max_count,
                                  function_ref_t<void(const runs_t &, int64_t)> visit) const {
    const range_t elements =
        range_t::block(task, task_elements_, product(outer_dims_) * inner_dim_);
    for (int64_t next = elements.begin; next < elements.end();) {
        const int64_t row = next / inner_dim_;
        const int64_t col = next % inner_dim_;
        const int64_t count = std::min({max_count, inner_dim_ - col, elements.end() - next});
        runs_t runs{};
        for (size_t i = 0; i < strides_.size(); ++i) {
            const int64_t stride = strides_[i].back();
            runs[i] = {offset_of(row, outer_dims_, strides_[i]) + col * stride, stride};
        }
        visit(runs, count);
        next += count;
    }
}

} // namespace graft
