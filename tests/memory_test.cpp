// The user's allocator and scratchpad.
#include <cstdlib>

#include "graft/graft.hpp"
#include "graft/runner.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

class Allocator : public testing::Test {
protected:
    static void *allocate(size_t size, size_t alignment) {
        if (calls++ == failing_call) return nullptr;
        ++live;
        return std::aligned_alloc(
            alignment, round_up(static_cast<int64_t>(size), static_cast<int64_t>(alignment)));
    }

    static void release(void *data) {
        live -= data != nullptr ? 1 : 0;
        std::free(data);
    }

    void SetUp() override {
        calls = live = 0;
        failing_call = -1;
        g.gated_mlp(g.input({20, 64}), 64, 96);
    }

    void TearDown() override {
        EXPECT_EQ(live, 0);
        api::set_constant_tensor_cache(0);
    }

    static inline int calls = 0, live = 0, failing_call = -1;
    dnnl::engine engine =
        api::make_engine_with_allocator(dnnl::engine::kind::cpu, 0, {allocate, release});
    builder_t g;
};

TEST_F(Allocator, FeedsScratchAndPackedWeightsOnce) {
    api::set_constant_tensor_cache(1);
    runner_t runner(g.file(), {.stream = dnnl::stream(engine)});
    for (int run = 0; run < 3; ++run)
        expect_right(g.file(), runner);
    EXPECT_EQ(calls, 1 + 3);
}

TEST_F(Allocator, IsNotCalledWhenTheUserBringsAScratchpad) {
    runner_t runner(g.file(), {.own_scratchpad = true, .stream = dnnl::stream(engine)});
    expect_right(g.file(), runner);
    EXPECT_EQ(calls, 0);
}

TEST_F(Allocator, MayFailAtAnyCallAndTheNextExecuteWorks) {
    const size_t image = g.convolution(g.input({1, 6, 6, 16}), 16, 32, 3);
    g.windowed(MaxPool, {g.convolution(image, 32, 32, 3, 1, 8)}, 2,
               {{attr_t::kernel, shape_t{2, 2}}});
    g.op(MatMul, {g.input({2, 64}), g.grouped(dnnl_u4, {64, 32}, {32, 1}, no_type)});
    int failing = 0;
    for (;; ++failing) {
        api::set_constant_tensor_cache(1);
        EXPECT_EQ(live, 0);
        runner_t runner(g.file(), {.stream = dnnl::stream(engine)});
        failing_call = calls + failing;
        const dnnl_status_t status = status_of([&] { runner.run(); });
        if (calls <= failing_call) break;
        EXPECT_EQ(status, dnnl_out_of_memory);
        EXPECT_THAT(last_error(), HasSubstr("the engine's allocator refused"));
        expect_right(g.file(), runner);
    }
    EXPECT_GE(failing, 8);
}

TEST_F(Allocator, IsSeldomCalledAsAKvCacheGrows) {
    builder_t step;
    const size_t queries = step.input({1, 8, 1, 64}),
                 cache = step.input({1, 8, DNNL_GRAPH_UNKNOWN_DIM, 64});
    const size_t y = step.op(
        MatMul,
        {step.softmax(step.op(MatMul, {queries, cache}, {{attr_t::transpose_b, true}})), cache});
    api::graph graph = harness::to_api(step.file());
    runner model(graph, dnnl::stream(engine));
    std::vector<float> data(8 * 2000 * 64, 0.5F), result(8 * 64);
    for (int64_t length = 1; length <= 2000; ++length) {
        model.set_shape(cache, {1, 8, length, 64});
        model.run({{queries, data.data()}, {cache, data.data()}, {y, result.data()}});
        ASSERT_EQ(live, 1);
    }
    EXPECT_LT(calls, 30);
}

TEST_F(Allocator, GetsItsMemoryBackEvenIfTheEngineHandleWentFirst) {
    api::set_constant_tensor_cache(1);
    std::optional<runner_t> runner(std::in_place, g.file(),
                                   harness::run_options_t{.stream = dnnl::stream(engine)});
    runner->run();
    const api::compiled_partition survivor = runner->compiled(0);
    runner.reset();
    engine = {};
    EXPECT_EQ(live, 4);
}

} // namespace
} // namespace graft::test
