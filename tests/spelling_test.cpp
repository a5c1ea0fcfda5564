// Loose spellings that stock takes and programs rely on, and graphs on which stock goes wrong.
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

attributes_t channels_first() {
    return {{attr_t::data_format, std::string("NCX")},
            {attr_t::weights_format, std::string("OIX")}};
}

/// Runs a graph with one result on Graft's kernels, with the inputs that `prepare` sets.
harness::array_t result_of(const builder_t &g, const std::function<void(runner_t &)> &prepare) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    runner_t runner(g.file());
    prepare(runner);
    runner.run();
    return runner.results().begin()->second;
}

/// Op by op, an op has no neighbour to be read by, on stock as on Graft.
void expect_right_fused(const builder_t &g) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    runner_t runner(g.file(), {.guarded = true});
    expect_right(g.file(), runner);
}

TEST(Spelling, ABiasAddWithoutAFormatFollowsItsConvolution) {
    // With 3 output channels the bias would also fit along the last axis.
    for (const int64_t channels : {8, 3}) {
        builder_t g;
        const size_t x = g.input({1, 3, 5, 5});
        const size_t filter = g.constant({channels, 3, 3, 3});
        const size_t bias = g.constant({channels});
        g.op(BiasAdd, {g.windowed(Convolution, {x, filter}, 2, channels_first()), bias});
        expect_right_fused(g);

        const harness::array_t result = result_of(g, [&](runner_t &runner) {
            runner.set(x, {0});
            runner.set(bias, {1, 2, 3, 4, 5, 6, 7, 8});
        });
        ASSERT_EQ(result.shape, (shape_t{1, channels, 3, 3}));
        for (size_t i = 0; i < result.values.size(); ++i)
            EXPECT_EQ(result.values[i], 1 + i / 9);
    }
}

TEST(Spelling, WeightsHaveAScaleForEachOutputWhateverAxisTheyName) {
    builder_t g;
    const size_t x = g.input({1, 1, 1, 4});
    const size_t codes = g.constant({1, 1, 4, 8}, {}, dnnl_s8);
    const size_t filter = g.op(Dequantize, {codes},
                               {{attr_t::qtype, std::string("per_channel")},
                                {attr_t::axis, int64_t{1}},
                                {attr_t::scales, std::vector<float>{1, 2, 3, 4, 5, 6, 7, 8}}},
                               dnnl_f32);
    g.windowed(Convolution, {x, filter}, 2);
    expect_right_fused(g);

    const harness::array_t result = result_of(g, [&](runner_t &runner) {
        runner.set(x, {1});
        runner.set(codes, {1});
    });
    EXPECT_THAT(result.values, testing::ElementsAre(4, 8, 12, 16, 20, 24, 28, 32));
}

TEST(Spelling, AListOfScalesMayHaveAnyRank) {
    for (const shape_t &shape : {shape_t{6, 1}, {1, 6}, {1, 6, 1}}) {
        builder_t g;
        const size_t codes = g.typed(dnnl_s8, {16, 6});
        const size_t scales = g.input(shape);
        g.op(DynamicDequantize, {codes, scales},
             {{attr_t::qtype, std::string("per_channel")}, {attr_t::axis, int64_t{1}}}, dnnl_f32);
        const harness::array_t result = result_of(g, [&](runner_t &runner) {
            runner.set(codes, {2});
            runner.set(scales, {1, 2, 3, 4, 5, 6});
        });
        for (size_t i = 0; i < result.values.size(); ++i)
            EXPECT_EQ(result.values[i], 2 * (1 + i % 6));
    }
}

TEST(Spelling, AWindowThatIsRoundedUpMayBeLargerThanTheImage) {
    builder_t g;
    const size_t x = g.input({1, 2, 2, 1});
    g.windowed(MaxPool, {x}, 2,
               {{attr_t::kernel, shape_t{3, 3}},
                {attr_t::strides, shape_t{2, 2}},
                {attr_t::rounding_type, std::string("ceil")}});
    const harness::array_t result =
        result_of(g, [&](runner_t &runner) { runner.set(x, {-4, -3, -1, -2}); });
    EXPECT_EQ(result.shape, (shape_t{1, 1, 1, 1}));
    EXPECT_THAT(result.values, testing::ElementsAre(-1));
}

TEST(Spelling, StatisticsMayKeepTheAxisOfTheirNorm) {
    builder_t g;
    g.op(LayerNorm, {g.input({2, 5, 16}), g.constant({16}), g.constant({16})});
    const size_t mean = g.statistic();
    const size_t variance = g.statistic();
    g.declare(mean, {2, 5, 1});
    g.declare(variance, {2, 5, 1});
    expect_right_every_way(g);
}

void expect_right_batch_norm(const shape_t &shape, int64_t parameter_stride) {
    builder_t g;
    std::vector inputs = {g.input(shape)};
    while (inputs.size() < 5)
        inputs.push_back(g.constant({shape.back()}, {parameter_stride}));
    g.op(BatchNormInference, inputs, {{attr_t::epsilon, 1e-3F}});
    expect_right_every_way(g, {.backends = "graft,stock"});
    EXPECT_EQ(kernels_of(g), "rows");
}

TEST(Spelling, BatchNormTakesParametersWithAnyStride) {
    for (const int64_t stride : {0, 2})
        expect_right_batch_norm({2, 3, 3, 8}, stride);
}

TEST(Spelling, BatchNormTakesAnyRank) {
    expect_right_batch_norm({2, 2, 2, 3, 3, 8}, 1);
}

} // namespace
} // namespace graft::test
