#include "runtime/threads.hpp"

#include <atomic>
#include <memory>

#include <omp.h>
#include <oneapi/dnnl/dnnl_common.h>
#include <oneapi/dnnl/dnnl_threadpool.h>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include "base/range.hpp"
#include "runtime/libdnnl.hpp"

namespace graft {
namespace {

unsigned cpu_runtime() {
    static const unsigned runtime = dnnl_version()->cpu_runtime;
    return runtime;
}

/// Each worker owns a run of neighbouring tasks, which keeps its data in its own cache from call
/// to call. Having finished them, it helps with the runs of the others.
class task_queue_t {
public:
    task_queue_t(int workers, int64_t tasks)
        : workers_(workers), runs_(std::make_unique<run_t[]>(workers)) {
        for (int worker = 0; worker < workers; ++worker) {
            runs_[worker].next.store(tasks * worker / workers, std::memory_order_relaxed);
            runs_[worker].end = tasks * (worker + 1) / workers;
        }
    }

    void work(int worker, function_ref_t<threads_t::body_t> body) {
        for (int visited = 0; visited < workers_; ++visited) {
            run_t &run = runs_[(worker + visited) % workers_];
            while (run.next.load(std::memory_order_relaxed) < run.end) {
                const int64_t task = run.next.fetch_add(1, std::memory_order_relaxed);
                if (task < run.end) body(task, worker);
            }
        }
    }

private:
    struct alignas(cache_line) run_t {
        std::atomic<int64_t> next;
        int64_t end = 0;
    };

    int workers_;
    std::unique_ptr<run_t[]> runs_;
};

int busy_workers(split_t split, int threads) {
    return static_cast<int>(std::clamp<int64_t>(std::min(split.workers, threads), 1,
                                                std::max<int64_t>(split.tasks, 1)));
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

int workers_for(double cycles, int threads) {
    // Forking and joining takes some 6,000 cycles, so a smaller share gains nothing.
    constexpr double least_share = 12'000;
    return static_cast<int>(std::clamp(cycles / least_share, 1.0, static_cast<double>(threads)));
}

threads_t::threads_t(dnnl_stream_t stream) {
    switch (cpu_runtime()) {
    case DNNL_RUNTIME_OMP: kind_ = kind_t::openmp; break;
    case DNNL_RUNTIME_TBB: kind_ = kind_t::tbb; break;
    case DNNL_RUNTIME_THREADPOOL: {
        static const auto query = GRAFT_LIBDNNL(dnnl_threadpool_interop_stream_get_threadpool);
        void *pool = nullptr;
        query(stream, &pool);
        pool_ = static_cast<decltype(pool_)>(pool);
        if (pool_ == nullptr || pool_->get_in_parallel()) break;
        const bool queues = (pool_->get_flags() & pool_->ASYNCHRONOUS) != 0;
        kind_ = queues ? kind_t::asynchronous_pool : kind_t::pool;
        break;
    }
    default: break;
    }
}

void threads_t::parallel_for(split_t split, function_ref_t<body_t> body) const {
    int available = 1;
    if (kind_ == kind_t::openmp && omp_in_parallel() == 0) available = omp_get_max_threads();
    if (kind_ == kind_t::tbb) available = tbb::this_task_arena::max_concurrency();
    if (kind_ == kind_t::pool) available = pool_->get_num_threads();
    const int workers = busy_workers(split, available);
    if (workers == 1) {
        for (int64_t task = 0; task < split.tasks; ++task)
            body(task, 0);
        return;
    }

    task_queue_t queue(workers, split.tasks);
    const auto work = [&](int worker) { queue.work(worker, body); };
    if (kind_ == kind_t::openmp) {
        // Always the whole team: libgomp ends and restarts threads when the size changes.
#pragma omp parallel
        if (const int worker = omp_get_thread_num(); worker < workers) work(worker);
    } else if (kind_ == kind_t::tbb) {
        // Isolated, so that a waiting thread cannot pick up an outer task that waits for this one.
        tbb::this_task_arena::isolate([&] { tbb::parallel_for(0, workers, work); });
    } else {
        pool_->parallel_for(workers, [&](int worker, int) { work(worker); });
    }
}

void threads_t::enqueue(split_t split, std::function<body_t> body) const {
    const int workers = busy_workers(split, pool_->get_num_threads());
    pool_->parallel_for(workers,
                        [queue = std::make_shared<task_queue_t>(workers, split.tasks),
                         body = std::move(body)](int worker, int) { queue->work(worker, body); });
}

} // namespace graft
