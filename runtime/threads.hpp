// Parallel loops on whichever threading runtime the process's libdnnl was built for.
#pragma once

#include <cstdint>
#include <functional>

#include <oneapi/dnnl/dnnl_common_types.h>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "base/containers.hpp"

namespace graft {

/// The number of threads to plan for at compile, where no stream is at hand.
int max_threads();

/// How a job is cut up. Results never depend on which worker runs which task.
struct split_t {
    int workers = 1;
    int64_t tasks = 1;
};

/// How many of `threads` are worth waking for a job of about `cycles` on one core.
int workers_for(double cycles, int threads);

class threads_t {
public:
    /// Runs task number `task`. No two running tasks have the same `worker`, and it is below the
    /// split's count however many threads there really are. Must not throw.
    using body_t = void(int64_t task, int worker);

    /// The calling thread alone.
    threads_t() = default;
    explicit threads_t(dnnl_stream_t stream);

    /// Whether work must go through `enqueue`, since earlier work may not have run yet.
    bool asynchronous() const { return kind_ == kind_t::asynchronous_pool; }

    /// Returns when all tasks have run.
    void parallel_for(split_t split, function_ref_t<body_t> body) const;

    /// Returns at once. The tasks start when all that was queued before has finished.
    void enqueue(split_t split, std::function<body_t> body) const;

private:
    enum class kind_t : uint8_t { serial, openmp, tbb, pool, asynchronous_pool };

    kind_t kind_ = kind_t::serial;
    dnnl::threadpool_interop::threadpool_iface *pool_ = nullptr;
};

} // namespace graft
