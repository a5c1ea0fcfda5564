// The threads of the host. Graft has none of its own.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>

#include "base/containers.hpp"
#include "runtime/loop.hpp"

namespace graft {

/// A front end derives from this for its host's pool. As it stands, it is the calling thread alone.
class threads_t {
public:
    /// Runs task number `task`. No two running tasks have the same `worker`, and it is below the
    /// split's count however many threads there really are. Must not throw.
    using body_t = void(int64_t task, int worker);
    using work_t = void(int worker);

    enum class style_t : uint8_t {
        /// `fork` gives each worker a thread of its own, and worker 0 the caller's. An execute then
        /// forks once, and its loops meet at barriers.
        team,
        /// Workers may run one after another, so each loop is a fork of its own.
        loops,
        /// Work that was handed over earlier may not have run yet, so loops have to be queued.
        queue,
    };

    virtual ~threads_t() = default;

    virtual style_t style() const { return style_t::loops; }
    /// The most workers that `fork` or `enqueue_fork` may be asked for now.
    virtual int concurrency() const { return 1; }
    /// How long a member of a team waits actively before it sleeps.
    virtual std::chrono::microseconds spin_time() const { return {}; }

    /// Calls `work` for the workers below the count, and returns when those calls have returned. It
    /// may leave out any but worker 0: the others then take over their tasks.
    virtual void fork(int workers, function_ref_t<work_t> work) const;
    /// For the style `queue`: likewise, but it returns at once. The calls start when all that was
    /// queued before has finished.
    virtual void enqueue_fork(int workers, const std::function<work_t> &work) const;

    /// Returns when all tasks have run. A host that has a scheduler of its own may replace it.
    virtual void parallel_for(const split_t &split, function_ref_t<body_t> body) const;
    /// Likewise through `enqueue_fork`.
    void enqueue(split_t split, std::function<body_t> body) const;
};

} // namespace graft
