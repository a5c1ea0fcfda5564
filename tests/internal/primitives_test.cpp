#include <thread>

#include "graft/graft.hpp"
#include "runtime/primitives.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

TEST(Primitives, AShapeSeenBeforeCreatesNothingAndTheCacheIsBounded) {
    builder_t g;
    const size_t x = g.input({1, 3, 3, 16});
    g.convolution(g.convolution(x, 16, 8, 3, 1, 4), 8, 16, 3, 1, 2);
    api::set_constant_tensor_cache(1);
    runner_t runner(g.file());
    const auto created_by = [&](int64_t first, int64_t last) {
        const uint64_t before = primitive_statistics().primitives_created;
        for (int64_t width = first; width <= last; ++width) {
            runner.reshape(x, {1, 2 + width % 3, width, 16});
            expect_right(g.file(), runner);
        }
        return primitive_statistics().primitives_created - before;
    };
    EXPECT_GE(created_by(2, 21), 40);
    EXPECT_EQ(created_by(2, 21), 0);
    created_by(22, 140);
    EXPECT_EQ(primitive_statistics().primitives_cached, 256);
    api::set_constant_tensor_cache(0);
}

TEST(Primitives, WorkWithoutAStreamMakesOneForEachThread) {
    api::set_constant_tensor_cache(1);
    const uint64_t before = primitive_statistics().streams_created,
                   fills = constant_cache_statistics().fills;
    for (int thread = 0; thread < 2; ++thread)
        std::jthread([] {
            for (int model = 0; model < 3; ++model) {
                builder_t g;
                g.convolution(g.input({1, 3, 3, 16}), 16, 16, 3, 1, 4);
                runner_t runner(g.file());
                expect_right(g.file(), runner);
            }
        }).join();
    EXPECT_EQ(constant_cache_statistics().fills, fills + 6);
    EXPECT_EQ(primitive_statistics().streams_created, before + 2);
    api::set_constant_tensor_cache(0);
}

} // namespace
} // namespace graft::test
