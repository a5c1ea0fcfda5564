// Graft's own partition policy, under which a model is one partition.
#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

void expect_right_as_one(const builder_t &g) {
    checker_t checker(g.file());
    for (const int cache : {1, 0}) {
        api::set_constant_tensor_cache(cache);
        for (const bool own_scratchpad : {false, true}) {
            runner_t runner(g.file(), {.policy = largest_partitions,
                                       .guarded = true,
                                       .in_place = true,
                                       .own_scratchpad = own_scratchpad});
            checker.expect_right(runner, {});
            EXPECT_EQ(runner.steps(), 1) << runner.describe_partitions();
        }
    }
}

std::string log_as_one(const builder_t &g) {
    return log_of([&] { runner_t(g.file(), {.policy = largest_partitions}).compile(); });
}

size_t encoder_layer(builder_t &g, size_t x, int64_t width) {
    const auto heads = [&] {
        const size_t projected = g.op(Add, {g.linear(x, width, width), g.constant({width})});
        return g.transpose(g.reshape(projected, {-1, 4, width / 4}), {1, 0, 2});
    };
    const size_t q = heads();
    const size_t scores = g.op(MatMul, {q, heads()}, {{attr_t::transpose_b, true}});
    const size_t context = g.op(MatMul, {g.softmax(scores), heads()});
    const size_t merged = g.reshape(g.transpose(context, {1, 0, 2}), {-1, width});
    x = g.op(RMSNorm, {g.op(Add, {g.linear(merged, width, width), x})});
    return g.op(Add, {g.gated_mlp(x, width, 2 * width), x});
}

TEST(LargestPartitions, AModelIsOne) {
    builder_t g;
    const size_t hidden = encoder_layer(g, g.input({19, 96}), 96);
    g.op(End, {hidden});
    encoder_layer(g, hidden, 96);
    expect_right_as_one(g);
    EXPECT_THAT(log_as_one(g),
                testing::AllOf(HasSubstr("kernels=sibling_matmuls"), Not(HasSubstr("copy"))));
}

TEST(LargestPartitions, ANewLengthCompilesOnlyWhatItReaches) {
    builder_t g;
    const size_t keys = g.input({50, 32});
    size_t x = g.input({1, 32});
    for (int layer = 0; layer < 3; ++layer) {
        const size_t scores =
            g.op(MatMul, {g.linear(x, 32, 32), keys}, {{attr_t::transpose_b, true}});
        x = g.gated_mlp(g.op(MatMul, {g.softmax(scores), keys}), 32, 64);
    }
    runner_t runner(g.file(), {.policy = largest_partitions});
    runner.compile();
    runner.reshape(keys, {51, 32});
    const std::string log = log_of([&] { runner.compile(); });
    ASSERT_THAT(log, HasSubstr("cache=miss"));
    EXPECT_EQ(log.find("cache=miss"), log.rfind("cache=miss")) << log;
    expect_right(g.file(), runner);
}

TEST(LargestPartitions, InnerTensorsShareTheirMemory) {
    builder_t g;
    size_t x = g.input({4096, 32});
    for (int layer = 0; layer < 30; ++layer)
        x = g.op(RMSNorm, {g.linear(x, 32, 32)});
    const scoped_threads_t scoped(1);
    runner_t runner(g.file(), {.policy = largest_partitions});
    runner.compile();
    const size_t tensor_bytes = 4096 * 32 * sizeof(float);
    EXPECT_LT(runner.compiled(0).get_scratchpad_logical_tensor().get_mem_size(),
              2.5 * tensor_bytes);
}

TEST(LargestPartitions, SiblingsMayDifferOrDependOnEachOther) {
    builder_t g;
    const size_t x = g.input({3, 64});
    const size_t first = g.linear(x, 64, 64);
    g.op(End, {first});
    g.op(MatMul, {x, g.constant({64, 64}), first}, {{attr_t::transpose_b, true}});
    g.linear(x, 64, 40);
    const size_t y = g.input({5, 64});
    g.op(MatMul, {y, g.input({64, 64})});
    for (int sibling = 0; sibling < 4; ++sibling)
        g.op(Tanh, {g.op(MatMul, {y, g.grouped(dnnl_s4, {64, 48}, {32, 1}, no_type)})});
    const size_t z = g.input({5, 64});
    g.op(Add, {g.op(Tanh, {g.linear(z, 64, 64)}), g.linear(z, 64, 64)});
    expect_right_as_one(g);
}

TEST(LargestPartitions, ANormIsRoundedOnceForQueriesKeysAndValuesOfUnequalWidth) {
    for (const int64_t rows : {1, 21}) {
        builder_t g;
        g.settings.fpmath = dnnl_fpmath_mode_any;
        const size_t x = g.op(RMSNorm, {g.input({rows, 256})});
        for (const int64_t width : {600, 72, 72}) {
            const size_t y = g.op(MatMul, {x, g.grouped(dnnl_u4, {256, width}, {32, 1}, dnnl_u4)});
            g.op(Add, {y, g.input({rows, width})});
        }
        expect_right_as_one(g);
        EXPECT_THAT(log_as_one(g), HasSubstr("kernels=rows,sibling_matmuls "));
    }
}

TEST(LargestPartitions, StocksOpsAndMadeConstantsEndOne) {
    builder_t g;
    const size_t weights = g.op(Tanh, {g.constant({16, 16})});
    g[weights].property = dnnl_graph_tensor_property_constant;
    const size_t x = g.op(RMSNorm, {g.op(MatMul, {g.input({2, 12, 16}), weights})});
    g.op(RMSNorm, {g.linear(g.left_to_stock(x), 16, 8)});
    EXPECT_EQ(runner_t(g.file(), {.policy = largest_partitions}).describe_partitions(),
              "Tanh | MatMul+RMSNorm | ReLUBackward | MatMul+RMSNorm");
}

TEST(LargestPartitions, StockRunsASegmentThatGraftDeclines) {
    // The softmax's axis 1 is the last one as declared, and no longer at compile.
    builder_t g;
    const size_t x = g.input({6, 16});
    const size_t y = g.input({6, 16});
    const size_t product = g.linear(g.op(RMSNorm, {y}), 16, 16);
    g.linear(g.op(Add, {g.op(SoftMax, {x}), product}), 16, 8);
    runner_t runner(g.file(), {.policy = largest_partitions});
    runner.reshape(x, {2, 6, 16});
    EXPECT_THAT(log_of([&] { runner.compile(); }), HasSubstr("kernels=stock"));
    EXPECT_EQ(runner.steps(), 1) << runner.describe_partitions();
    expect_right(g.file(), runner);
}

} // namespace
} // namespace graft::test
