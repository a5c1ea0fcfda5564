#include "runtime/loop.hpp"

#include <algorithm>

#include "base/range.hpp"

namespace graft {

loop_t loop_t::of_items(int64_t items, int64_t items_per_task, double cycles, int workers) {
    const double share = static_cast<double>(std::min(items_per_task, items)) /
                         static_cast<double>(std::max<int64_t>(items, 1));
    return {.split = {workers, ceil_div(items, items_per_task)},
            .cycles = cycles,
            .task_cycles = cycles * share};
}

int64_t loop_t::rounds() const {
    return ceil_div(split.tasks, split.workers);
}

double loop_t::balance() const {
    if (split.tasks == 0) return 1;
    return static_cast<double>(split.tasks) / static_cast<double>(rounds() * split.workers);
}

double loop_t::predicted_cycles() const {
    return static_cast<double>(rounds()) * task_cycles + barrier_cycles(split.busy_workers());
}

double barrier_cycles(int workers) {
    // Cache lines go to and fro about eight times in a row, at some 200 cycles between two cores.
    constexpr double latency = 1600;
    // The leader writes and reads one line for each follower, and those transfers overlap.
    constexpr double per_follower = 40;
    return workers <= 1 ? 0 : latency + per_follower * (workers - 1);
}

int workers_for(double cycles, int cores) {
    // Two workers save half of a job, and the loop may have to fork by itself to get them.
    const double least_job = 2 * (fork_cycles + barrier_cycles(2));
    // One more worker has to take over more than the barrier costs.
    const double least_share = barrier_cycles(2);
    if (cycles < least_job) return 1;
    return static_cast<int>(std::min(cycles / least_share, static_cast<double>(cores)));
}

int64_t tasks_for(int workers) {
    constexpr int64_t tasks_per_worker = 8;
    return workers == 1 ? 1 : tasks_per_worker * workers;
}

} // namespace graft
