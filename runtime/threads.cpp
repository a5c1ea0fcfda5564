#include "runtime/threads.hpp"

#include <algorithm>
#include <memory>

#include "runtime/task_queue.hpp"

namespace graft {
namespace {

/// The split as it is carried out by so many threads.
split_t limited_to(split_t split, int threads) {
    const int64_t workers = std::min<int64_t>({split.workers, threads, split.tasks});
    split.workers = static_cast<int>(std::max<int64_t>(workers, 1));
    return split;
}

} // namespace

void threads_t::fork(int /*workers*/, function_ref_t<work_t> work) const {
    work(0);
}

void threads_t::enqueue_fork(int workers, const std::function<work_t> &work) const {
    fork(workers, work);
}

void threads_t::parallel_for(const split_t &planned, function_ref_t<body_t> body) const {
    if (planned.busy_workers() == 1 || concurrency() == 1) {
        for (int64_t task = 0; task < planned.tasks; ++task)
            body(task, 0);
        return;
    }

    const split_t split = limited_to(planned, concurrency());
    task_queue_t queue(split);
    if (!split.is_pinned) {
        fork(split.workers, [&](int worker) { queue.run_own_and_steal(worker, body); });
        return;
    }
    fork(split.workers, [&](int worker) { queue.run_own(worker, body); });
    // What is left belongs to workers that never came.
    queue.run_own_and_steal(0, body);
}

void threads_t::enqueue(split_t split, std::function<body_t> body) const {
    split = limited_to(split, concurrency());
    enqueue_fork(split.workers,
                 [queue = std::make_shared<task_queue_t>(split),
                  body = std::move(body)](int worker) { queue->run_own_and_steal(worker, body); });
}

} // namespace graft
