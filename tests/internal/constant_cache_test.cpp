#include "constant_cache/constant_cache.hpp"

#include <future>
#include <latch>
#include <numeric>
#include <thread>

#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

/// A cache of its own, with entries of 100 bytes that are told apart by a number.
class ConstantCache : public testing::Test {
protected:
    std::shared_ptr<const buffer_t>
    get(size_t number, const std::function<void()> &while_packing = [] {}) {
        const auto pack = [&] {
            while_packing();
            return std::make_shared<const buffer_t>(std::make_shared<allocator_t>(), 100);
        };
        return cache.get({recipe, {&sources.at(number)}}, owner,
                         {100, 0, [] { return uint64_t{0}; }, pack});
    }

    constant_cache_t cache;
    constant_cache_t::owner_t owner{cache};
    recipe_t recipe{{1, 2, 3}};
    std::array<char, 32> sources{};
};

TEST_F(ConstantCache, ComparesWholeKeys) {
    cache.set_capacity(1000);
    const auto first = get(0);
    recipe.words[0] = 9; // The hash stays.
    EXPECT_NE(get(0), first);
}

TEST_F(ConstantCache, RacingThreadsFillOnce) {
    cache.set_capacity(1000);
    std::latch started(4);
    std::array<std::future<std::shared_ptr<const buffer_t>>, 4> results;
    for (auto &result : results)
        result = std::async(std::launch::async, [&] {
            started.count_down();
            return get(0, [&] { started.wait(); });
        });
    for (auto &result : results)
        EXPECT_EQ(result.get(), get(0));
    EXPECT_EQ(cache.statistics().fills, 1);
}

TEST_F(ConstantCache, AFailedFillWakesTheWaitersAndLeavesNoEntry) {
    cache.set_capacity(1000);
    EXPECT_THROW(get(0, [] { throw std::bad_alloc(); }), std::bad_alloc);
    EXPECT_EQ(cache.statistics().entries + cache.statistics().bytes, 0);

    std::future<std::shared_ptr<const buffer_t>> waiter;
    const auto fail_late = [&] {
        waiter = std::async(std::launch::async, [&] { return get(0); });
        EXPECT_EQ(waiter.wait_for(std::chrono::milliseconds(20)), std::future_status::timeout);
        throw std::bad_alloc();
    };
    EXPECT_THROW(get(0, fail_late), std::bad_alloc);
    EXPECT_NE(waiter.get(), nullptr);
    EXPECT_EQ(cache.statistics().bytes, 100);
}

TEST_F(ConstantCache, AFlushDuringAFillKeepsNothingOfIt) {
    cache.set_capacity(1000);
    EXPECT_NE(get(0, [&] { cache.clear(); }), nullptr);
    EXPECT_EQ(cache.statistics().entries + cache.statistics().bytes, 0);
}

TEST_F(ConstantCache, ALoopOverTooManyLayersKeepsHittingThoseThatFit) {
    cache.set_capacity(450);
    for (int pass = 0; pass < 50; ++pass)
        for (size_t layer = 0; layer < 10; ++layer)
            EXPECT_EQ(get(layer) != nullptr, layer < 4);
    EXPECT_EQ(cache.statistics().hits, 4 * 49);
    EXPECT_EQ(cache.statistics().bytes, 400);
}

TEST_F(ConstantCache, AnIdleModelMakesWayForABusyOne) {
    cache.set_capacity(400);
    for (size_t layer = 0; layer < 4; ++layer)
        get(layer);
    for (int pass = 0; pass < 20; ++pass)
        for (const size_t layer : {0, 10, 11, 12})
            get(layer);
    EXPECT_EQ(cache.statistics().evictions, 3);
    for (const size_t layer : {0, 10, 11, 12})
        EXPECT_NE(get(layer, [] { ADD_FAILURE() << "packed again"; }), nullptr);
}

/// One linear layer through the API, on buffers that the test owns.
class CachedWeights : public testing::Test {
protected:
    static constexpr int64_t size = 96;

    struct model_t {
        api::partition partition;
        size_t first_id;
    };

    void SetUp() override { api::set_constant_tensor_cache(1); }
    void TearDown() override { api::set_constant_tensor_cache(0); }

    static model_t load(size_t first_id = 0) {
        builder_t g;
        for (size_t id = 0; id < first_id; ++id)
            g.input({1});
        const size_t x = g.input({1, size});
        g.op(MatMul, {x, g.constant({size, size})});
        return {harness::to_api(g.file()).get_partitions().at(0), first_id};
    }

    api::compiled_partition compile(const model_t &model, int64_t rows = 1) const {
        using lt = api::logical_tensor;
        const auto port = [&](size_t id, int64_t height, lt::property_type property) {
            return lt(model.first_id + id, lt::data_type::f32, {height, size},
                      lt::layout_type::strided, property);
        };
        return model.partition.compile(
            {port(0, rows, {}), port(1, size, lt::property_type::constant)}, {port(2, rows, {})},
            engine);
    }

    /// The sum of the first row of the result, for a source of ones: the sum of the weights.
    float run(const api::compiled_partition &compiled, std::vector<float> &with) const {
        std::vector<float> source(64 * size, 1), result(64 * size);
        const api::logical_tensor any(byte_vector(1));
        dnnl::stream stream(engine);
        compiled.execute(stream, {{any, engine, source.data()}, {any, engine, with.data()}},
                         {{any, engine, result.data()}});
        return std::accumulate(result.begin(), result.begin() + size, 0.0F);
    }

    static constexpr float ones = size * size;
    dnnl::engine engine{dnnl::engine::kind::cpu, 0};
    std::vector<float> weights = std::vector<float>(size * size, 1);
};

TEST_F(CachedWeights, AnotherBufferIsAnotherEntry) {
    const auto compiled = compile(load());
    std::vector<float> others = weights;
    others[77] = 2;
    EXPECT_EQ(run(compiled, weights), ones);
    EXPECT_EQ(run(compiled, others), ones + 1);
    EXPECT_EQ(constant_cache_statistics().entries, 2);
}

TEST_F(CachedWeights, EveryBatchSizeAndEveryReloadShareOneEntry) {
    const uint64_t fills = constant_cache_statistics().fills;
    const model_t first = load(), second = load(40);
    for (const int64_t rows : {1, 2, 8, 64})
        for (const model_t *model : {&first, &second})
            EXPECT_EQ(run(compile(*model, rows), weights), ones);
    EXPECT_EQ(constant_cache_statistics().fills, fills + 1);
    EXPECT_EQ(constant_cache_statistics().bytes, size * size * sizeof(float));
}

TEST_F(CachedWeights, AnEntryGoesWithTheLastHandleThatUsedIt) {
    std::optional first = compile(load()), second = compile(load(40));
    run(*first, weights);
    run(*second, weights);
    first.reset();
    EXPECT_EQ(constant_cache_statistics().entries, 1);
    second.reset();
    EXPECT_EQ(constant_cache_statistics().entries, 0);
}

TEST_F(CachedWeights, WeightsReplacedWholesaleAreNoticed) {
    const auto compiled = compile(load());
    run(compiled, weights);
    std::ranges::fill(weights, 2.0F);
    EXPECT_EQ(run(compiled, weights), 2 * ones);
}

TEST_F(CachedWeights, ASecondModelAtTheSameAddressSeesOneChangedElement) {
    const auto first = compile(load());
    run(first, weights);
    weights[77] = 2;
    EXPECT_EQ(run(compile(load()), weights), ones + 1);
}

TEST_F(CachedWeights, InvalidatingShowsOneChangedElementToGraftAndToStock) {
    for (const char *backends : {"graft", "stock"}) {
        const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
        const auto compiled = compile(load(), 64);
        const float before = run(compiled, weights);
        weights[77] += 1;
        invalidate_constants();
        EXPECT_EQ(run(compiled, weights), before + 1);
    }
}

TEST_F(CachedWeights, TheCacheMayBeSwitchedAfterCompile) {
    for (const char *backends : {"graft", "stock"})
        for (const int at_compile : {1, 0}) {
            const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
            api::set_constant_tensor_cache(at_compile);
            const auto compiled = compile(load(), 64);
            for (const int at_execute : {0, 1, 0}) {
                api::set_constant_tensor_cache(at_execute);
                EXPECT_EQ(run(compiled, weights), ones);
            }
        }
}

TEST_F(CachedWeights, NothingIsKeptWithTheCacheOff) {
    api::set_constant_tensor_cache(0);
    const auto compiled = compile(load(), 64);
    run(compiled, weights);
    weights[77] = 2;
    EXPECT_EQ(run(compiled, weights), ones + 1);
    EXPECT_EQ(constant_cache_statistics().entries, 0);
}

TEST_F(CachedWeights, TheCapacityCountsMebibytes) {
    api::set_constant_tensor_cache_capacity(dnnl::engine::kind::cpu, 1);
    const auto compiled = compile(load());
    std::vector layers(40, weights);
    for (std::vector<float> &layer : layers)
        EXPECT_EQ(run(compiled, layer), ones);
    EXPECT_EQ(constant_cache_statistics().entries, (1 << 20) / (size * size * sizeof(float)));
}

TEST_F(CachedWeights, ExecutesSurviveSwitchesAndFlushesMeanwhile) {
    for (const char *backends : {"graft", "stock"}) {
        const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
        const auto compiled = compile(load(), 4);
        std::atomic<int> running = 3;
        std::array<std::jthread, 3> threads;
        for (std::jthread &thread : threads)
            thread = std::jthread([&] {
                for (int turn = 0; turn < 100; ++turn)
                    EXPECT_EQ(run(compiled, weights), ones);
                --running;
            });
        for (int turn = 0; running > 0; ++turn) {
            turn % 3 == 2 ? invalidate_constants() : api::set_constant_tensor_cache(turn % 3);
            std::this_thread::yield();
        }
    }
}

} // namespace
} // namespace graft::test
