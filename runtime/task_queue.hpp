// The tasks of one parallel loop, and who has taken which.
#pragma once

#include <array>

#include "base/range.hpp"
#include "runtime/threads.hpp"

namespace graft {

/// Each worker owns a run of neighbouring tasks, which keeps its data in its own cache from call to
/// call. It takes them from the front, and thieves take them from the back, so that what the owner
/// has prefetched for its next task stays its own.
class task_queue_t {
public:
    using body_t = function_ref_t<threads_t::body_t>;

    explicit task_queue_t(split_t split);

    void run_own(int worker, body_t body);
    void run_own_and_steal(int worker, body_t body);

private:
    /// The queue lives on the stack. More workers than this share runs with their neighbours.
    static constexpr int max_runs = 256;

    /// Left without initial values, so that only the runs in use are ever written.
    struct alignas(cache_line) run_t {
        int64_t first;
        int64_t size;
        int64_t claimed; ///< From either end. It may overshoot the size.
        int64_t taken_from_front;
        int64_t taken_from_back;
    };

    int run_of(int worker) const { return worker * run_count_ / workers_; }
    static bool claim(run_t &run);

    int workers_;
    int run_count_;
    std::array<run_t, max_runs> runs_;
};

} // namespace graft
