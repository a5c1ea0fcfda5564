#include "backend/stock/stream_threads.hpp"

#include <oneapi/dnnl/dnnl_common.h>
#include <oneapi/dnnl/dnnl_threadpool.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include "backend/stock/libdnnl.hpp"
#include "runtime/openmp_threads.hpp"

namespace graft {
namespace {

unsigned cpu_runtime() {
    static const unsigned runtime = dnnl_version()->cpu_runtime;
    return runtime;
}

} // namespace

int max_threads() {
    switch (cpu_runtime()) {
    case DNNL_RUNTIME_OMP: return omp_get_max_threads();
    case DNNL_RUNTIME_TBB:
    case DNNL_RUNTIME_SYCL: return tbb::this_task_arena::max_concurrency();
    case DNNL_RUNTIME_THREADPOOL: {
        static const auto query = GRAFT_LIBDNNL(dnnl_threadpool_interop_get_max_concurrency);
        int threads = 1;
        query(&threads);
        return std::max(threads, 1);
    }
    default: return 1;
    }
}

stream_threads_t::stream_threads_t(dnnl_stream_t stream) : stream_(stream) {
    if (cpu_runtime() == DNNL_RUNTIME_OMP) runtime_ = runtime_t::openmp;
    if (cpu_runtime() == DNNL_RUNTIME_TBB) runtime_ = runtime_t::tbb;
    if (cpu_runtime() != DNNL_RUNTIME_THREADPOOL) return;

    static const auto query = GRAFT_LIBDNNL(dnnl_threadpool_interop_stream_get_threadpool);
    void *pool = nullptr;
    query(stream, &pool);
    pool_ = static_cast<decltype(pool_)>(pool);
    // A call from one of the pool's own tasks stays on that thread.
    if (pool_ != nullptr && !pool_->get_in_parallel()) runtime_ = runtime_t::pool;
}

threads_t::style_t stream_threads_t::style() const {
    if (runtime_ == runtime_t::openmp) return style_t::team;
    const bool queues =
        runtime_ == runtime_t::pool && (pool_->get_flags() & pool_->ASYNCHRONOUS) != 0;
    return queues ? style_t::queue : style_t::loops;
}

int stream_threads_t::concurrency() const {
    switch (runtime_) {
    case runtime_t::openmp: return openmp_threads_t().concurrency();
    case runtime_t::tbb: return tbb::this_task_arena::max_concurrency();
    case runtime_t::pool: return pool_->get_num_threads();
    default: return 1;
    }
}

std::chrono::microseconds stream_threads_t::spin_time() const {
    return openmp_threads_t().spin_time();
}

void stream_threads_t::fork(int workers, function_ref_t<work_t> work) const {
    switch (runtime_) {
    case runtime_t::openmp: return openmp_threads_t().fork(workers, work);
    case runtime_t::tbb:
        // Isolated, so that a waiting thread cannot pick up an outer task that waits for this one.
        return tbb::this_task_arena::isolate([&] { tbb::parallel_for(0, workers, work); });
    case runtime_t::pool:
        return pool_->parallel_for(workers, [&](int worker, int) { work(worker); });
    default: return work(0);
    }
}

void stream_threads_t::enqueue_fork(int workers, const std::function<work_t> &work) const {
    pool_->parallel_for(workers, [work](int worker, int) { work(worker); });
}

} // namespace graft
