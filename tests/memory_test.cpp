// The user's allocator and scratchpad.
#include <cstdlib>

#include "graft/graft.hpp"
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
    for (int failing = 0; failing < 4; ++failing) {
        api::set_constant_tensor_cache(1);
        runner_t runner(g.file(), {.stream = dnnl::stream(engine)});
        failing_call = calls + failing;
        EXPECT_EQ(status_of([&] { runner.run(); }), dnnl_out_of_memory);
        EXPECT_THAT(last_error(), HasSubstr("the engine's allocator refused"));
        expect_right(g.file(), runner);
    }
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
