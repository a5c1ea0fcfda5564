// Parallel loops as a plan describes them, and the model that predicts how long they take.
#pragma once

#include <algorithm>
#include <cstdint>

namespace graft {

/// How a loop is shared out. Results never depend on which worker runs which task.
struct split_t {
    int workers = 1;
    int64_t tasks = 1;
    /// Each worker runs its own tasks and helps with no others. A loop that writes fresh memory
    /// thereby decides on which NUMA node each page lands.
    bool is_pinned = false;

    int busy_workers() const { return static_cast<int>(std::clamp<int64_t>(tasks, 1, workers)); }
    /// The worker's own tasks are those from here to the next worker's first.
    int64_t first_task_of(int worker) const { return tasks * worker / workers; }
    /// Whether the next task is the worker's own. After a stolen task it is not.
    bool has_own_task_after(int64_t task, int worker) const {
        // The bounds of `first_task_of`, multiplied out to spare each task two divisions.
        const bool is_past_first = (task + 1) * workers > tasks * worker;
        const bool is_before_last = (task + 2) * workers <= tasks * (worker + 1);
        return is_past_first && is_before_last;
    }

    bool operator==(const split_t &) const = default;
};

/// Cycles are those of a model core. They serve to compare ways of cutting one job, and say little
/// of its time on any real CPU.
inline constexpr double cycles_per_multiply_add = 1.0 / 16;
/// To bring a byte in from outside the core's own caches.
inline constexpr double cycles_per_byte = 1.0 / 16;

struct loop_t {
    split_t split;
    double cycles = 0;      ///< Of the whole job on one core, uncut.
    double task_cycles = 0; ///< Of the longest task, with the work that cutting adds to it.

    /// Tasks of at most `items_per_task` equal items each, such as rows.
    static loop_t of_items(int64_t items, int64_t items_per_task, double cycles, int workers);

    /// How many tasks the busiest worker runs.
    int64_t rounds() const;
    /// The share of the workers' rounds that have a task.
    double balance() const;
    /// From the start of the loop until the last worker has passed the barrier.
    double predicted_cycles() const;
};

/// What the host's fork and join cost beyond a barrier. A partition pays it once.
inline constexpr double fork_cycles = 4000;

/// What it costs to start so many workers on a loop and to wait for them.
double barrier_cycles(int workers);

/// How many of `cores` are worth waking for a job of about `cycles`.
int workers_for(double cycles, int cores);

/// The tasks to aim at where they cost nothing extra: enough for a worker that is held up to be
/// relieved by the others.
int64_t tasks_for(int workers);

} // namespace graft
