#include "runtime/task_queue.hpp"

#include <algorithm>
#include <atomic>

namespace graft {
namespace {

/// Returns the count before. The loop's fork and join order all other memory.
int64_t count_one(int64_t &counter) {
    return std::atomic_ref(counter).fetch_add(1, std::memory_order_relaxed);
}

} // namespace

task_queue_t::task_queue_t(split_t split)
    : workers_(split.workers), run_count_(std::min(split.workers, max_runs)) {
    split.workers = run_count_;
    for (int run = 0; run < run_count_; ++run) {
        const int64_t first = split.first_task_of(run);
        runs_[run] = {.first = first, .size = split.first_task_of(run + 1) - first};
    }
}

/// Earns the right to one more task of the run, from either end.
bool task_queue_t::claim(run_t &run) {
    // Reading first leaves the line of an empty run shared among all who look at it.
    const int64_t claimed = std::atomic_ref(run.claimed).load(std::memory_order_relaxed);
    return claimed < run.size && count_one(run.claimed) < run.size;
}

void task_queue_t::run_own(int worker, body_t body) {
    run_t &run = runs_[run_of(worker)];
    while (claim(run))
        body(run.first + count_one(run.taken_from_front), worker);
}

void task_queue_t::run_own_and_steal(int worker, body_t body) {
    run_own(worker, body);
    for (int distance = 1; distance < run_count_; ++distance) {
        run_t &run = runs_[(run_of(worker) + distance) % run_count_];
        const int64_t last = run.first + run.size - 1;
        while (claim(run))
            body(last - count_one(run.taken_from_back), worker);
    }
}

} // namespace graft
