// Walks several tensors of one shape in step, whatever their strides.
#pragma once

#include "base/containers.hpp"
#include "graph/tensor.hpp"
#include "runtime/loop.hpp"

namespace graft {

/// Elements that follow each other along the innermost axis, in one of the tensors.
struct run_t {
    int64_t offset; ///< Of the first, in elements from the tensor's own first.
    int64_t stride;

    int64_t at(int64_t element) const { return offset + element * stride; }
};

class strided_walk_t {
public:
    static constexpr size_t max_tensors = 4;
    using runs_t = std::array<run_t, max_tensors>;

    strided_walk_t() = default;
    /// The first list of strides is the result's, whose order in memory the walk follows.
    strided_walk_t(const dims_t &dims, const small_vector_t<dims_t, max_tensors> &strides);

    /// Cuts the walk into tasks.
    loop_t share_out(double cycles_per_element, int cores);

    /// Calls `visit(runs, count)` for all elements of the task, at most `max_count` at a time.
    void for_each_run(int64_t task, int64_t max_count,
                      function_ref_t<void(const runs_t &, int64_t)> visit) const;

private:
    dims_t outer_dims_;
    int64_t inner_dim_ = 1;
    small_vector_t<dims_t, max_tensors> strides_; ///< With the innermost axis last.
    int64_t task_elements_ = 0;
};

} // namespace graft
