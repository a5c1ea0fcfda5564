// Runs with oneDNN's threadpool build in place of the OpenMP one.
#include <deque>
#include <thread>

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_threadpool.h>
#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

#define LOOK_UP(name) reinterpret_cast<decltype(&(name))>(dlsym(RTLD_DEFAULT, #name))

namespace graft::test {
namespace {

/// If asynchronous, it runs nothing at all until `wait`: whatever Graft reads too early is stale,
/// and whatever it keeps on its stack is gone.
class pool_t final : public dnnl::threadpool_interop::threadpool_iface {
public:
    explicit pool_t(bool is_asynchronous) : is_asynchronous_(is_asynchronous) {}

    int get_num_threads() const override { return 8; }
    bool get_in_parallel() const override { return is_worker; }
    uint64_t get_flags() const override { return is_asynchronous_ ? ASYNCHRONOUS : 0; }

    void parallel_for(int count, const std::function<void(int, int)> &body) override {
        widest = std::max(widest, count);
        queue_.emplace_back(count, body);
        if (!is_asynchronous_) wait();
    }

    void wait() override {
        for (; !queue_.empty(); queue_.pop_front()) {
            const auto &[count, body] = queue_.front();
            std::vector<std::jthread> threads(count);
            for (int index = 0; index < count; ++index)
                threads[index] = std::jthread([&, index] {
                    is_worker = true;
                    body(index, count);
                });
        }
    }

    int widest = 0;

private:
    static inline thread_local bool is_worker = false;
    bool is_asynchronous_;
    std::deque<std::pair<int, std::function<void(int, int)>>> queue_;
};

class Threadpool : public testing::Test {
protected:
    void SetUp() override {
        ASSERT_EQ(dnnl_version()->cpu_runtime, DNNL_RUNTIME_THREADPOOL)
            << "run this through ./dev test";
        LOOK_UP(dnnl_threadpool_interop_set_max_concurrency)(2);
        const size_t x = g.op(Multiply, {g.input({2, 40, 128}), g.host_scalar()});
        g.op(Tanh, {g.linear(g.op(Add, {g.gated_mlp(x, 128, 300), x}), 128, 200)});
    }

    dnnl::stream stream_on(pool_t &pool) const {
        dnnl_stream_t stream = nullptr;
        LOOK_UP(dnnl_threadpool_interop_stream_create)(&stream, engine.get(), &pool);
        return dnnl::stream(stream);
    }

    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    builder_t g;
};

TEST_F(Threadpool, CompiledForTwoThreadsRunsOnEight) {
    for (const bool is_asynchronous : {false, true})
        for (const int cache : {0, 1}) {
            api::set_constant_tensor_cache(cache);
            pool_t pool(is_asynchronous);
            runner_t runner(
                g.file(),
                {.guarded = true, .own_scratchpad = cache == 0, .stream = stream_on(pool)});
            expect_right(g.file(), runner);
            expect_right(g.file(), runner);
            EXPECT_EQ(pool.widest, 2);
            EXPECT_EQ(constant_cache_statistics().entries, 4 * cache);
        }
}

TEST_F(Threadpool, APlainStreamRunsOnTheCallingThread) {
    runner_t runner(g.file(), {.guarded = true});
    expect_right(g.file(), runner);
}

TEST_F(Threadpool, SmallWorkIsNotHandedToASynchronousPool) {
    builder_t tiny;
    tiny.op(ReLU, {tiny.linear(tiny.input({1, 64}), 64, 64)});
    pool_t pool(false);
    runner_t runner(tiny.file(), {.stream = stream_on(pool)});
    expect_right(tiny.file(), runner);
    EXPECT_EQ(pool.widest, 0);
}

TEST_F(Threadpool, QueuedWorkReadsNothingEarlyAndOutlivesItsHandles) {
    api::set_constant_tensor_cache(1);
    builder_t layer;
    const size_t x = layer.input({3, 32}), w = layer.constant({32, 32});
    const size_t y = layer.op(MatMul, {x, w});
    pool_t pool(true);
    dnnl::stream stream = stream_on(pool);
    std::optional<runner_t> runner(std::in_place, layer.file(),
                                   harness::run_options_t{.stream = stream});
    runner->submit();
    runner->set(x, {1});
    runner->set(w, {2});
    const std::array buffers = {runner->storage(x), runner->storage(w), runner->storage(y)};
    runner.reset();
    stream.wait();
    EXPECT_THAT(buffers[2].read().values, testing::Each(64));
    EXPECT_EQ(constant_cache_statistics().entries, 0);
}

TEST_F(Threadpool, StocksPartitionsQueueInBetween) {
    g.linear(g.halve(g.linear(g.input({2, 40, 16}), 16, 32)), 32, 8);
    pool_t pool(true);
    runner_t queued(g.file(), {.stream = stream_on(pool)}), plain(g.file());
    queued.run();
    plain.run();
    for (const auto &[id, result] : queued.results())
        EXPECT_EQ(harness::relative_error(result, plain.results().at(id)), 0);
}

} // namespace
} // namespace graft::test
