

#include "base/failure.hpp"
#include "graft/graft.hpp"

#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using namespace std::string_literals;

size_t batch_norm(builder_t &g, size_t x, int64_t channels, const char *format = "NXC") {
    std::vector inputs = {x};
    for (int i = 0; i < 4; ++i)
        inputs.push_back(g.constant({channels}));
    return g.op(BatchNormInference, inputs,
                {{attr_t::epsilon, 1e-3F}, {attr_t::data_format, std::string(format)}});
}

size_t relu6(builder_t &g, size_t x) {
    return g.op(Clamp, {x}, {{attr_t::min, 0.0F}, {attr_t::max, 6.0F}});
}

void expect_kernels(const builder_t &g, const std::string &kernels,
                    const check_options_t &options = {}) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    EXPECT_EQ(kernels_of(g), kernels);
    expect_right_every_way(g, options);
}

TEST(Convolution, RaggedChannelsSizesAndStrides) {
    struct layer_t {
        int64_t side, inputs, outputs, size, stride;
    };
    for (const auto &[side, inputs, outputs, size, stride] : {layer_t{1, 1, 1, 1, 1},
                                                              {2, 5, 7, 5, 1},
                                                              {23, 3, 24, 7, 2},
                                                              {9, 17, 41, 3, 1},
                                                              {8, 100, 72, 3, 2},
                                                              {21, 20, 300, 1, 1},
                                                              {7, 900, 33, 1, 2},
                                                              {17, 1, 31, 17, 3}}) {
        SCOPED_TRACE(text(inputs, " to ", outputs, " by ", size));
        builder_t g;
        g.op(ReLU,
             {g.convolution(g.input({2, side, side + 1, inputs}), inputs, outputs, size, stride)});
        expect_kernels(g, "convolution");
    }
}

// Their vectors run along the inputs, or a tile is one vector wide.
TEST(Convolution, FewOutputsOfManyInputs) {
    struct layer_t {
        int64_t inputs, outputs, size, stride = 1, groups = 1;
    };
    for (const auto &[inputs, outputs, size, stride, groups] : {layer_t{19, 1, 5},
                                                                {48, 2, 3, 2},
                                                                {131, 3, 1},
                                                                {160, 7, 3},
                                                                {96, 18, 3},
                                                                {128, 4, 3, 1, 2},
                                                                {27, 16, 3},
                                                                {33, 48, 7, 1, 3},
                                                                {21, 24, 5, 2, 3}}) {
        SCOPED_TRACE(text(inputs, " to ", outputs, " by ", size));
        builder_t g;
        const size_t y =
            g.convolution(g.input({1, 13, 13, inputs}), inputs, outputs, size, stride, groups);
        const int64_t side = (13 - 1) / stride + 1;
        relu6(g, g.op(Add, {y, g.input({1, side, side, outputs})}));
        expect_right_every_way(g);
    }
}

TEST(Convolution, EveryRankFormatAndPadding) {
    for (const int64_t rank : {1, 2, 3})
        for (const bool channels_first : {false, true})
            for (const std::string &auto_pad : {"None"s, "SAME_UPPER"s, "SAME_LOWER"s, "VALID"s}) {
                SCOPED_TRACE(text(rank, "-D, ", channels_first ? "NCX, " : "NXC, ", auto_pad));
                const auto last = [&](const shape_t &values) {
                    return shape_t(values.end() - rank, values.end());
                };
                shape_t source = last({6, 9, 12}), weights = last({2, 3, 2});
                source.insert(channels_first ? source.begin() : source.end(), 6);
                source.insert(source.begin(), 2);
                channels_first ? weights.insert(weights.begin(), {10, 6})
                               : weights.insert(weights.end(), {6, 10});
                builder_t g;
                for (const int64_t dilation : {1, 3})
                    g.windowed(Convolution, {g.input(source), g.constant(weights)}, rank,
                               {{attr_t::strides, last({1, 2, 2})},
                                {attr_t::dilations, last({2, 1, dilation})},
                                {attr_t::pads_begin, last({1, 0, 4})},
                                {attr_t::pads_end, last({0, 2, 1})},
                                {attr_t::auto_pad, auto_pad},
                                {attr_t::data_format, channels_first ? "NCX"s : "NXC"s},
                                {attr_t::weights_format, channels_first ? "OIX"s : "XIO"s}});
                expect_right_every_way(g);
            }
}

TEST(Convolution, NarrowGroupsOfEveryShape) {
    for (const auto &[inputs, outputs, groups] : {std::array<int64_t, 3>{1, 2, 37},
                                                  {2, 1, 50},
                                                  {2, 2, 9},
                                                  {3, 5, 21},
                                                  {7, 3, 11},
                                                  {8, 8, 17},
                                                  {3, 8, 4},
                                                  {16, 16, 5},
                                                  {20, 4, 3},
                                                  {4, 4, 2}}) {
        builder_t g;
        const size_t x = g.input({2, 5, 9, inputs * groups});
        const size_t sum = g.convolution(x, inputs * groups, outputs * groups, 3, 1, groups);
        g.op(ReLU, {g.op(Add, {sum, g.input({2, 5, 9, outputs * groups})})});
        g.op(Tanh, {g.convolution(x, inputs * groups, outputs * groups, 1, 2, groups)});
        expect_right_every_way(g);
    }
}

TEST(Convolution, ANaNStaysInItsOwnGroup) {
    builder_t g;
    const size_t x = g.input({1, 3, 4, 24});
    g.convolution(x, 24, 24, 3, 1, 12);
    std::vector<double> pixel(24, 0.5);
    pixel[5] = NAN;
    pixel[20] = HUGE_VAL;
    expect_right_every_way(g, {[&](const runner_t &runner) { runner.set(x, pixel); }});
}

TEST(Convolution, GroupsOfEveryWidth) {
    struct layer_t {
        int64_t inputs, outputs, groups;
        const char *kernels;
    };
    for (const auto &[inputs, outputs, groups, kernels] : {layer_t{43, 43, 43, "depthwise"},
                                                           {6, 70, 2, "convolution"},
                                                           {32, 32, 16, "narrow_groups"}})
        for (const int64_t stride : {1, 2}) {
            builder_t g;
            relu6(g, batch_norm(g,
                                g.convolution(g.input({2, 11, 13, inputs}), inputs, outputs, 3,
                                              stride, groups),
                                outputs));
            expect_kernels(g, kernels);
            builder_t other;
            const size_t x = other.input({1, 5, 6, inputs});
            other.op(HardSwish, {other.convolution(x, inputs, outputs, 5, stride, groups)});
            other.convolution(x, inputs, 2 * inputs, 3, stride, inputs);
            expect_right_every_way(other);
        }
}

TEST(Convolution, TapsInThePaddingAreLeftOutWithAnyWindow) {
    struct window_t {
        int64_t width, kernel, stride, dilation, padding;
    };
    for (const auto &[width, kernel, stride, dilation, padding] : {window_t{1, 3, 1, 1, 1},
                                                                   {7, 7, 1, 1, 3},
                                                                   {27, 5, 1, 1, 9},
                                                                   {20, 2, 1, 1, 0},
                                                                   {25, 4, 2, 1, 5},
                                                                   {19, 3, 1, 4, 3}}) {
        SCOPED_TRACE(text(kernel, " on ", width));
        constexpr int64_t channels = 155;
        attributes_t attributes = {{attr_t::strides, shape_t{1, stride}},
                                   {attr_t::dilations, shape_t{1, dilation}},
                                   {attr_t::pads_begin, shape_t{4, padding}},
                                   {attr_t::pads_end, shape_t{1, padding}}};
        builder_t g;
        g.windowed(Convolution, {g.input({2, 2, width, 17}), g.constant({3, kernel, 17, 19})}, 2,
                   attributes);
        attributes[attr_t::groups] = channels;
        for (const data_type_t type : {dnnl_f32, dnnl_bf16})
            g.windowed(
                Convolution,
                {g.typed(type, {2, 2, width, channels}), g.typed(type, {3, kernel, 1, channels})},
                2, attributes);
        expect_right_every_way(g);
    }
}

TEST(Convolution, OddStridesOnEveryTensor) {
    builder_t g;
    const size_t x = g.input({2, 6, 7, 5}, {600, 9, 70, 1}),
                 w = g.input({3, 2, 5, 12}, {2, 7, 400, 30});
    const size_t sum = g.windowed(Convolution, {x, w, g.input({12}, {3})}, 2);
    // Elements pair up by their logical index.
    const size_t y = g.op(Add, {sum, g.input({2, 4, 6, 12}, {1, 2, 8, 48})});
    g.declare(y, {2, 4, 6, 12}, {1000, 1, 5, 40});
    expect_right_every_way(g);
}

TEST(Convolution, NaNPassesThroughTheActivation) {
    builder_t g;
    const size_t x = g.input({1, 6, 6, 20});
    relu6(g, g.convolution(x, 20, 20, 3));
    g.op(ReLU, {g.convolution(x, 20, 20, 3, 1, 20)});
    expect_right_every_way(g, {.prepare = [&](const runner_t &runner) {
                               auto *values = reinterpret_cast<float *>(runner.storage(x).data());
                               values[3] = NAN;
                               values[719] = INFINITY;
                           }});
}

TEST(Convolution, BatchNormFoldsIntoTheCachedWeightsOnce) {
    builder_t g;
    const size_t sum = g.windowed(Convolution, {g.input({1, 16, 8, 8}), g.constant({3, 3, 16, 32})},
                                  2, {{attr_t::data_format, "NCX"s}});
    const size_t biased = g.op(BiasAdd, {sum, g.input({32})}, {{attr_t::data_format, "NCX"s}}),
                 gamma = biased + 1;
    g.op(ReLU, {batch_norm(g, biased, 32, "NCX")});
    expect_kernels(g, "copy,convolution");

    api::set_constant_tensor_cache(1);
    const uint64_t fills = constant_cache_statistics().fills;
    runner_t folded(g.file());
    for (int run = 0; run < 3; ++run)
        expect_right(g.file(), folded);
    EXPECT_EQ(constant_cache_statistics().fills, fills + 1);
    expect_right(g.file(), folded,
                 {.prepare = [&](const runner_t &runner) { runner.set(gamma, {2, -1}); }});
    EXPECT_EQ(constant_cache_statistics().fills, fills + 2);

    // Statistics that vary are applied afterwards, and the weights stay cached.
    g[gamma].property = dnnl_graph_tensor_property_variable;
    runner_t varying(g.file());
    for (const double value : {0.5, 3.0})
        expect_right(g.file(), varying,
                     {.prepare = [&](const runner_t &runner) { runner.set(gamma, {value, 1}); }});
    EXPECT_EQ(constant_cache_statistics().fills, fills + 3);
    api::set_constant_tensor_cache(0);
}

TEST(Convolution, BatchNormOnItsOwn) {
    builder_t g;
    g.op(ReLU, {batch_norm(g, g.input({2, 5, 9, 7}), 5, "NCX")});
    batch_norm(g, g.input({3, 9, 21}), 21);
    expect_kernels(g, "rows | rows");
}

TEST(Convolution, TheResidualMayBeOverwrittenUnlessItIsTheSourceToo) {
    for (const kind_t activation : {ReLU, Tanh})
        for (const bool is_source : {false, true}) {
            builder_t g;
            const size_t x = g.input({1, 9, 9, 100}),
                         residual = is_source ? x : g.input({1, 9, 9, 100});
            g.op(activation, {g.op(Add, {residual, g.convolution(x, 100, 100, 3)})});
            runner_t runner(g.file(), {.in_place = true});
            runner.compile();
            EXPECT_EQ(runner.aliased().size(), is_source ? 0 : 1);
            expect_kernels(g, "convolution");
        }
}

TEST(Convolution, HalfPrecisionRunsOnAnyCpu) {
    for (const data_type_t type : {dnnl_bf16, dnnl_f16}) {
        builder_t g;
        const size_t x = g.typed(type, {1, 7, 8, 24});
        g.op(ReLU, {g.op(Add, {batch_norm(g, g.convolution(x, 24, 24, 3), 24), x})});
        g.convolution(x, 24, 24, 3, 2, 24);
        g.convolution(x, 24, 24, 3, 1, 6);
        g.windowed(MaxPool, {x}, 2, {{attr_t::kernel, shape_t{2, 2}}});
        expect_right_every_way(g);
    }
}

TEST(Convolution, Int8DoesNotSaturateAndReadsItsResidualAsSigned) {
    builder_t g;
    const size_t x = g.typed(dnnl_u8, {1, 4, 4, 18}), w = g.constant({3, 3, 18, 20}, {}, dnnl_s8);
    g.windowed(Convolution,
               {g.per_tensor(Dequantize, x, dnnl_f32, 1), g.per_tensor(Dequantize, w, dnnl_f32, 1)},
               2);
    expect_kernels(g, "convolution",
                   {[&](const runner_t &runner) {
                        runner.set(x, {255});
                        runner.set(w, {127, 127, -128});
                    },
                    1e-30, 0});

    builder_t block;
    std::vector<float> scales(20);
    std::ranges::generate(scales, [next = 1e-4F]() mutable { return next += 1e-5F; });
    const size_t weights = block.op(Dequantize, {block.constant({20, 18, 1, 1}, {}, dnnl_s8)},
                                    {{attr_t::qtype, "per_channel"s},
                                     {attr_t::axis, int64_t{0}},
                                     {attr_t::scales, scales},
                                     {attr_t::zps, shape_t(20, 3)}},
                                    dnnl_f32);
    const size_t sum = block.windowed(
        Convolution,
        {block.per_tensor(Dequantize, block.typed(dnnl_u8, {1, 5, 5, 18}), dnnl_f32, 0.1F, 120),
         weights},
        2, {{attr_t::weights_format, "OIX"s}});
    const size_t residual =
        block.per_tensor(Dequantize, block.typed(dnnl_s8, {1, 5, 5, 20}), dnnl_f32, 0.02F);
    block.per_tensor(Quantize, block.op(Add, {sum, residual}), dnnl_u8, 0.05F, 100);
    expect_right_every_way(block);
}

TEST(Convolution, OnlyOneOperandMayBeQuantizedThoughStocksFilterCrashesOnThat) {
    builder_t g;
    const auto codes = [&](const shape_t &shape) {
        return g.per_tensor(Dequantize, g.constant(shape, {}, dnnl_s8), dnnl_f32, 0.01F);
    };
    g.windowed(Convolution, {codes({1, 5, 8}), g.constant({3, 8, 8})}, 1);
    g.windowed(Convolution, {g.input({1, 5, 8}), codes({3, 8, 8})}, 1);
    expect_right_every_way(g);
}

TEST(Convolution, ShapesThatDoNotFitSayWhy) {
    const auto error_of = [](const shape_t &weights, const attributes_t &attributes) {
        builder_t g;
        g.windowed(Convolution, {g.input({1, 4, 4, 8}), g.input(weights)}, 2, attributes);
        EXPECT_EQ(status_of([&] { runner_t(g.file()).compile(); }), dnnl_invalid_shape);
        return last_error();
    };
    EXPECT_THAT(error_of({3, 3, 7, 8}, {}), HasSubstr("do not fit 8 input channels"));
    EXPECT_THAT(error_of({3, 3, 8, 8}, {{attr_t::groups, int64_t{0}}}), HasSubstr("in 0 groups"));
    EXPECT_THAT(error_of({7, 3, 8, 8}, {}), HasSubstr("a window of 7 does not fit"));
    EXPECT_THAT(error_of({3, 8, 8}, {}), HasSubstr("differ in rank"));
    EXPECT_THAT(error_of({3, 3, 8, 8}, {{attr_t::strides, shape_t{1, 0}}}),
                HasSubstr("strides cannot be 0"));
    EXPECT_THAT(error_of({3, 3, 8, 8}, {{attr_t::pads_end, shape_t{1}}}),
                HasSubstr("pads_end has 1 values"));
}

TEST(Winograd, NeedsARelaxedModeAndEnoughWorkToPayForItsWeights) {
    const auto kernel_for = [](int64_t side, int64_t channels, dnnl_fpmath_mode_t mode, int cache) {
        builder_t g;
        g.settings.fpmath = mode;
        g.convolution(g.input({1, side, side, channels}), channels, channels, 3);
        api::set_constant_tensor_cache(cache);
        return kernels_of(g);
    };
    EXPECT_EQ(kernel_for(28, 64, dnnl_fpmath_mode_strict, 1), "convolution");
    EXPECT_EQ(kernel_for(28, 64, dnnl_fpmath_mode_tf32, 1), "winograd4x4");
    EXPECT_EQ(kernel_for(28, 3, dnnl_fpmath_mode_tf32, 1), "planar_convolution");
    EXPECT_EQ(kernel_for(5, 256, dnnl_fpmath_mode_tf32, 1), "winograd2x2");
    EXPECT_EQ(kernel_for(5, 256, dnnl_fpmath_mode_tf32, 0), "convolution");
}

TEST(Winograd, RaggedTilesAndChannelsWithAnyEpilogue) {
    for (const shape_t &shape : {shape_t{2, 13, 18, 43}, {1, 6, 6, 140}, {1, 30, 27, 70}}) {
        builder_t g;
        g.settings.fpmath = dnnl_fpmath_mode_tf32;
        const auto layer = [&] { return g.convolution(g.input(shape), shape[3], shape[3], 3); };
        g.op(ReLU, {g.op(Add, {batch_norm(g, layer(), shape[3]), g.input(shape)})});
        g.op(GELU, {layer()});
        api::set_constant_tensor_cache(1);
        EXPECT_THAT(kernels_of(g),
                    testing::MatchesRegex(R"(winograd...(,rows)? \| winograd...(,rows)?)"));
        expect_right_every_way(g, {.tolerance = 1e-4});
    }
}

TEST(Blocks, APlainChainKeepsItsPartitionsAndAResidualBlockIsOne) {
    builder_t chain;
    size_t y = chain.input({1, 8, 8, 16});
    for (const int64_t size : {3, 1, 1})
        y = chain.op(ReLU, {chain.convolution(y, 16, 16, size)});
    const std::string pieces = partitions_of(chain);
    EXPECT_THAT(pieces, HasSubstr("|"));
    {
        const scoped_setting_t stock("GRAFT_BACKENDS", "stock");
        EXPECT_EQ(pieces, partitions_of(chain));
    }

    for (const bool projects : {false, true}) {
        builder_t g;
        const size_t x = g.input({1, 8, 8, 32});
        y = g.op(ReLU, {batch_norm(g, g.convolution(x, 32, 16, 1), 16)});
        y = g.convolution(g.op(ReLU, {g.convolution(y, 16, 16, 3)}), 16, 32, 1);
        g.op(ReLU, {g.op(Add, {y, projects ? g.convolution(x, 32, 32, 1) : x})});
        expect_kernels(g,
                       text("convolution,convolution,convolution", projects ? ",convolution" : ""));
        runner_t runner(g.file(), {.in_place = true});
        runner.compile();
        EXPECT_EQ(runner.aliased().size(), projects ? 0 : 1);
    }
}

TEST(Blocks, InvertedResidualsRunByRowsOnAnyNumberOfThreads) {
    struct block_t {
        int64_t batch, height, width, size, stride;
        int threads;
    };
    // The wide tensors are too large for an L2 of 2 MiB as well.
    for (const auto &[batch, height, width, size, stride, threads] :
         {block_t{1, 61, 66, 3, 1, 3}, {3, 70, 13, 5, 2, 2}, {2, 29, 31, 3, 4, 1}}) {
        const scoped_threads_t scoped(threads);
        builder_t g;
        const size_t x = g.input({batch, height, width, 12});
        const size_t wide = relu6(g, batch_norm(g, g.convolution(x, 12, 52, 1), 52));
        const size_t y =
            g.convolution(relu6(g, g.convolution(wide, 52, 52, size, stride, 52)), 52, 12, 1);
        if (stride == 1) g.op(Add, {y, x});
        expect_kernels(g, "inverted_residual");
    }
}

TEST(Blocks, AnInvertedResidualWithOtherActivationsIsStillOnePartition) {
    builder_t g;
    const size_t wide = g.op(HardSwish, {g.convolution(g.input({1, 9, 9, 8}), 8, 40, 1)});
    g.convolution(g.op(HardSwish, {g.convolution(wide, 40, 40, 3, 1, 40)}), 40, 8, 1);
    expect_kernels(g, "convolution,depthwise,convolution");
}

TEST(Pooling, EveryKindRankAndFormat) {
    for (const int64_t rank : {1, 2, 3})
        for (const std::string &format : {"NXC"s, "NCX"s}) {
            const auto last = [&](const shape_t &values) {
                return shape_t(values.end() - rank, values.end());
            };
            shape_t shape = last({5, 8, 11});
            shape.insert(format == "NCX" ? shape.begin() : shape.end(), 13);
            shape.insert(shape.begin(), 2);
            builder_t g;
            const auto pool = [&](kind_t kind, attributes_t attributes) {
                attributes.insert({{attr_t::kernel, last({2, 3, 3})},
                                   {attr_t::strides, last({1, 2, 3})},
                                   {attr_t::pads_begin, last({1, 1, 0})},
                                   {attr_t::data_format, format}});
                return g.windowed(kind, {g.input(shape)}, rank, attributes);
            };
            g.op(Abs, {pool(MaxPool, {{attr_t::dilations, last({1, 2, 1})}})});
            pool(MaxPool, {{attr_t::rounding_type, "ceil"s}});
            pool(AvgPool, {{attr_t::exclude_pad, true}, {attr_t::rounding_type, "ceil"s}});
            pool(AvgPool, {{attr_t::exclude_pad, false}, {attr_t::auto_pad, "SAME_LOWER"s}});
            expect_right_every_way(g);
        }
}

TEST(Pooling, PassesOnNanAndInfinities) {
    builder_t g;
    const size_t x = g.input({1, 4, 14, 19});
    for (const kind_t kind : {MaxPool, AvgPool}) {
        attributes_t attributes = {{attr_t::kernel, shape_t{2, 2}}};
        if (kind == AvgPool) attributes[attr_t::exclude_pad] = true;
        g.windowed(kind, {x}, 2, attributes);
    }
    for (const std::vector<double> &values :
         {std::vector{-HUGE_VAL}, {1, std::nan(""), -2, HUGE_VAL, 5, -HUGE_VAL, 3, 0, 7, 4, 2}})
        expect_right_every_way(g, {[&](const runner_t &runner) { runner.set(x, values); }, 1e-6});
}

TEST(Pooling, QuantizedValuesMayBeReadTwiceThoughStockCrashesOnThat) {
    builder_t g;
    const size_t x = g.per_tensor(Dequantize, g.input({2, 17, 8}, {}, dnnl_s8), dnnl_f32, 0.01F, 7);
    const size_t pooled = g.windowed(
        MaxPool, {x}, 1, {{attr_t::kernel, shape_t{3}}, {attr_t::auto_pad, "SAME_UPPER"s}});
    g.per_tensor(Quantize, g.op(Minimum, {g.op(Add, {pooled, x}), pooled}), dnnl_s8, 0.05F, 3);
    expect_right_every_way(g, {.backends = "graft,stock"});
}

TEST(Pooling, WindowsMayMissTheSourceOrBeWiderThanIt) {
    builder_t g;
    g.windowed(MaxPool, {g.input({2, 2, 35})}, 1,
               {{attr_t::kernel, shape_t{2}},
                {attr_t::dilations, shape_t{4}},
                {attr_t::pads_begin, shape_t{3}},
                {attr_t::pads_end, shape_t{3}}});
    g.windowed(AvgPool, {g.input({3, 2, 35})}, 1,
               {{attr_t::kernel, shape_t{5}},
                {attr_t::exclude_pad, true},
                {attr_t::pads_begin, shape_t{2}},
                {attr_t::pads_end, shape_t{4}}});
    expect_right_every_way(g, {.pointwise = 1e-6, .floor = 1e-7});
}

TEST(Convolution, OnePartitionTakesManyShapesInTurnOnOnePackedFilter) {
    builder_t g;
    const size_t x = g.input({1, 4, 4, 20});
    g.op(ReLU, {g.convolution(x, 20, 24, 3, 2)});
    api::set_constant_tensor_cache(1);
    runner_t runner(g.file());
    const uint64_t fills = constant_cache_statistics().fills;
    for (int64_t turn = 0; turn < 40; ++turn) {
        runner.reshape(x, {1 + turn % 2, 1 + turn * 5 % 17, 1 + turn * 3 % 20, 20});
        expect_right(g.file(), runner);
    }
    EXPECT_EQ(constant_cache_statistics().fills, fills + 1);
    api::set_constant_tensor_cache(0);
}

} // namespace
} // namespace graft::test
