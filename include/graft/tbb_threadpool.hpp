// oneTBB as the threadpool of a oneDNN that was built for the threadpool runtime:
//
//     graft::tbb_threadpool pool;
//     dnnl::stream stream = dnnl::threadpool_interop::make_stream(engine, &pool);
//
// A program that includes this links TBB.
#pragma once

#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>
#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

namespace graft {

/// Runs work in the caller's own arena, so that a call from one of its tasks starts no further
/// threads. To limit the threads, execute inside a tbb::task_arena of that size.
class tbb_threadpool final : public dnnl::threadpool_interop::threadpool_iface {
public:
    int get_num_threads() const override { return tbb::this_task_arena::max_concurrency(); }
    bool get_in_parallel() const override { return depth() > 0; }
    uint64_t get_flags() const override { return 0; }

    void parallel_for(int count, const std::function<void(int, int)> &body) override {
        // Isolated, so that a waiting thread cannot pick up an outer task that waits for this one.
        tbb::this_task_arena::isolate([&] {
            tbb::parallel_for(
                0, count,
                [&](int index) {
                    const inside_t inside;
                    body(index, count);
                },
                tbb::static_partitioner());
        });
    }

    void wait() override {}

private:
    struct inside_t {
        inside_t() { ++depth(); }
        ~inside_t() { --depth(); }
    };

    static int &depth() {
        thread_local int tasks = 0;
        return tasks;
    }
};

} // namespace graft
