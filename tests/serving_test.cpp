// The counts behind flat memory and cheap compiles, and graphs and tensors at a large scale.
#include <pthread.h>
#include <random>
#include <regex>
#include <set>

#include <sys/mman.h>

#include "base/failure.hpp"
#include "graft/graft.hpp"
#include "graft/runner.hpp"
#include "harness/child.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

graph_file_t network() {
    builder_t g;
    const size_t x = g.input({1, 6, 6, 32});
    const size_t y = g.convolution(g.op(ReLU, {g.convolution(x, 32, 16, 3)}), 16, 32, 1);
    const size_t tokens = g.reshape(g.op(Add, {y, g.convolution(x, 32, 32, 1)}), {36, 32});
    const size_t mixed = g.op(Add, {g.gated_mlp(g.op(RMSNorm, {tokens}), 32, 48), tokens});
    g.op(Tanh, {g.softmax(mixed)});
    g.op(Abs, {g.op(Sigmoid, {mixed})});
    return g.file();
}

/// The same network with other ids and names, added in another order.
graph_file_t disguised(graph_file_t file, unsigned seed) {
    std::ranges::shuffle(file.ops, std::mt19937(seed));
    for (op_t &op : file.ops) {
        op.id = op.id * 7 % 101 + seed;
        op.name = text("layer", seed, '/', op.id);
        for (auto *list : {&op.inputs, &op.outputs})
            for (logical_tensor_t &tensor : *list)
                tensor.id = 5000 - tensor.id * seed;
    }
    return file;
}

std::set<std::string> hashes_in(const std::string &log) {
    const std::regex hashes(R"(hash=\w+( packs=\S+)?)");
    return {std::sregex_token_iterator(log.begin(), log.end(), hashes), {}};
}

TEST(Hashes, IgnoreIdsNamesAndTheOrderOfAdding) {
    const auto expected = hashes_in(log_of([] { runner_t(network()).compile(); }));
    ASSERT_GE(expected.size(), 3);
    for (unsigned seed = 1; seed < 10; ++seed) {
        const std::string log = log_of([&] { runner_t(disguised(network(), seed)).compile(); });
        EXPECT_EQ(hashes_in(log), expected);
        EXPECT_THAT(log, Not(HasSubstr("cache=miss")));
    }
}

TEST(Hashes, AreTheSameInAnotherProcess) {
    if (std::getenv("GRAFT_TEST_IS_CHILD") != nullptr) {
        std::cout << log_of([] { runner_t(disguised(network(), 3)).compile(); });
        return;
    }
    // In any shard but the first, the child would have no test to run.
    const auto output = harness::run_child(
        {"--gtest_filter=Hashes.AreTheSameInAnotherProcess"},
        {{"GRAFT_TEST_IS_CHILD", "1"}, {"GTEST_TOTAL_SHARDS", "1"}, {"GTEST_SHARD_INDEX", "0"}});
    ASSERT_TRUE(output);
    EXPECT_EQ(hashes_in(*output), hashes_in(log_of([] { runner_t(network()).compile(); })));
}

TEST(Serving, RowCountsAndReloadsShareOneCopyThatGoesWithTheModel) {
    api::set_constant_tensor_cache(1);
    builder_t g;
    g.linear(g.input({DNNL_GRAPH_UNKNOWN_DIM, 64}), 64, 128);
    std::vector<float> source(200 * 64, 1), weights(64 * 128, 1), result(200 * 128);
    const uint64_t fills = constant_cache_statistics().fills;
    std::vector<runner> loads;
    for (size_t load = 0; load < 8; ++load) {
        graph_file_t file = g.file();
        file.ops[0].id = load;
        runner &model = loads.emplace_back(runner_of(file));
        for (int64_t rows = 1; rows <= 200; ++rows) {
            model.set_shape(0, {rows, 64});
            model.run({{0, source.data()}, {1, weights.data()}, {2, result.data()}});
            ASSERT_EQ(result[rows * 128 - 1], 64);
        }
    }
    EXPECT_EQ(constant_cache_statistics().fills, fills + 1);
    EXPECT_EQ(constant_cache_statistics().bytes, weights.size() * sizeof(float));
    loads.clear();
    EXPECT_EQ(constant_cache_statistics().bytes, 0);
    api::set_constant_tensor_cache(0);
}

TEST(Scale, ALongChainIsPartitionedAndDestroyedOnASmallStack) {
    const auto work = [](void *) -> void * {
        builder_t g;
        size_t x = g.input({2, 8});
        for (int op = 0; op < 20'000; ++op)
            x = g.op(Sqrt, {x});
        size_t ops = 0;
        for (const api::partition &partition : harness::to_api(g.file()).get_partitions())
            ops += partition.get_ops_num();
        EXPECT_EQ(ops, 20'000);
        return nullptr;
    };
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 512 << 10);
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, &attributes, work, nullptr), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
}

TEST(Scale, SizesThatOverflowAreRefused) {
    const auto error_of = [](const std::function<void(builder_t &)> &build) {
        builder_t g;
        build(g);
        EXPECT_EQ(status_of([&] { runner_of(g.file()).planned_bytes(); }), dnnl_invalid_shape);
        return last_error();
    };
    constexpr int64_t huge = int64_t{1} << 32;
    EXPECT_THAT(error_of([](builder_t &g) { g.op(ReLU, {g.input({huge, huge}, {1, 1})}); }),
                HasSubstr("too large"));
    EXPECT_THAT(error_of([](builder_t &g) { g.op(ReLU, {g.input({5}, {int64_t{1} << 62})}); }),
                HasSubstr("too large"));
    EXPECT_THAT(
        error_of([](builder_t &g) { g.op(MatMul, {g.input({huge, 1}), g.input({1, huge})}); }),
        HasSubstr("too large"));
}

/// Zeros that take no memory until they are written.
class sparse_floats_t {
public:
    explicit sparse_floats_t(size_t count)
        : bytes_(count * sizeof(float)),
          data_(mmap(nullptr, bytes_, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0)) {
        if (data_ == MAP_FAILED) throw std::bad_alloc();
        madvise(data_, bytes_, MADV_HUGEPAGE);
    }
    ~sparse_floats_t() { munmap(data_, bytes_); }
    sparse_floats_t(const sparse_floats_t &) = delete;
    sparse_floats_t &operator=(const sparse_floats_t &) = delete;

    float *data() const { return static_cast<float *>(data_); }

private:
    size_t bytes_;
    void *data_;
};

TEST(Scale, ATensorOfMoreThanTwoBillionElementsIsReadToItsEnd) {
    constexpr int64_t cols = 1 << 14, rows = (1 << 17) + 3;
    const sparse_floats_t source(rows * cols);
    source.data()[rows * cols - 1] = 7;
    std::vector<float> ones(cols, 1), result(rows);
    for (const bool multiplies : {false, true}) {
        builder_t g;
        const size_t x = g.input({rows, cols}), w = g.input({cols, 1});
        const size_t y = multiplies ? g.op(MatMul, {x, w}) : g.reduce(ReduceSum, x);
        std::ranges::fill(result, -1);
        runner_of(g.file()).run({{x, source.data()}, {w, ones.data()}, {y, result.data()}});
        EXPECT_EQ(result.back(), 7);
        EXPECT_EQ(std::ranges::count(result, 0), rows - 1);
    }
}

TEST(Scale, EveryKernelReachesElementsPastFourBillion) {
    constexpr int64_t far = (int64_t{1} << 32) + 64;
    const sparse_floats_t source(far + 256), result(far + 256);
    std::fill_n(source.data() + far, 256, 2.0F);
    std::vector<float> ones(256, 1);
    const auto last_batch_of = [&](const std::function<size_t(builder_t &, size_t)> &build) {
        builder_t g;
        const size_t x = g.input({2, 16, 16}, {far, 16, 1}), y = build(g, x);
        g.declare(y, {2, 16, 16}, {far, 16, 1});
        runner model = runner_of(g.file());
        runner::buffers buffers = {{x, source.data()}, {y, result.data()}};
        for (const size_t id : model.inputs())
            buffers.emplace(id, ones.data());
        model.run(buffers);
        return std::vector(result.data() + far, result.data() + far + 256);
    };
    using testing::Each;
    EXPECT_THAT(last_batch_of([](builder_t &g, size_t x) { return g.op(Square, {x}); }), Each(4));
    EXPECT_THAT(last_batch_of([](builder_t &g, size_t x) { return g.transpose(x, {0, 2, 1}); }),
                Each(2));
    EXPECT_THAT(last_batch_of([](builder_t &g, size_t x) { return g.op(MatMul, {x, x}); }),
                Each(64));
    EXPECT_THAT(last_batch_of([](builder_t &g, size_t x) {
                    return g.op(MatMul, {g.softmax(g.op(MatMul, {x, x})), x});
                }),
                Each(2));
    EXPECT_THAT(last_batch_of([](builder_t &g, size_t x) {
                    return g.windowed(Convolution, {x, g.input({1, 16, 16})}, 1);
                }),
                Each(32));
}

} // namespace
} // namespace graft::test
