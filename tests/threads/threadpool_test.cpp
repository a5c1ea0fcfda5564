// What only oneDNN's threadpool build can show.

#include "graft/graft.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/pool.hpp"

namespace graft::test {
namespace {

class Threadpool : public testing::Test {
protected:
    void SetUp() override {
        ASSERT_TRUE(harness::has_threadpool_runtime()) << "run this through ./dev test";
        const size_t x = g.op(Multiply, {g.input({2, 40, 128}), g.host_scalar()});
        g.op(Tanh, {g.linear(g.op(Add, {g.gated_mlp(x, 128, 300), x}), 128, 200)});
    }

    dnnl::stream stream_on(pool_t &pool) const { return harness::stream_on(engine, pool); }

    harness::scoped_threads_t two{2};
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
    runner_t runner(g.file(), {.guarded = true, .stream = dnnl::stream(engine)});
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
    g.linear(g.left_to_stock(g.linear(g.input({2, 40, 16}), 16, 32)), 32, 8);
    pool_t pool(true);
    runner_t queued(g.file(), {.stream = stream_on(pool)}),
        plain(g.file(), {.stream = dnnl::stream(engine)});
    queued.run();
    plain.run();
    for (const auto &[id, result] : queued.results())
        EXPECT_EQ(harness::relative_error(result, plain.results().at(id)), 0);
}

} // namespace
} // namespace graft::test
