#include <numeric>

#include "base/failure.hpp"
#include "graft/graft.hpp"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

size_t times(builder_t &g, size_t x, size_t weights, bool transposed) {
    return g.op(MatMul, {x, weights}, {{attr_t::transpose_b, transposed}});
}

TEST(QuantizedWeights, EveryTypeAndOrientationInGroupsAlongK) {
    for (const data_type_t type : {dnnl_u4, dnnl_s4, dnnl_u8, dnnl_s8})
        for (const data_type_t zeros : {no_type, type, dnnl_s32})
            for (const bool transposed : {true, false}) {
                SCOPED_TRACE(text(name_of(type), ", zero points ", name_of(zeros),
                                  transposed ? ", [N,K]" : ", [K,N]"));
                builder_t g;
                for (const int64_t rows : {1, 2, 3, 4, 9}) {
                    const size_t weights = transposed ? g.grouped(type, {83, 288}, {1, 32}, zeros)
                                                      : g.grouped(type, {288, 83}, {32, 1}, zeros);
                    times(g, g.input({rows, 288}), weights, transposed);
                }
                const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
                EXPECT_EQ(kernels_of(g), "matmul | matmul | matmul | matmul | matmul");
                expect_right_every_way(g);
            }
}

TEST(QuantizedWeights, GroupsOfAnySizeAcrossSeveralBlocks) {
    const std::vector<std::pair<shape_t, shape_t>> cases = {
        {{20, 4352}, {1, 128}}, {{20, 4352}, {1, 4352}}, {{20, 4352}, {1, 272}},
        {{35, 1200}, {1, 8}},   {{35, 1200}, {1, 3}},    {{70, 531}, {10, 1}},
        {{70, 531}, {7, 59}},   {{140, 64}, {35, 16}},   {{1, 45}, {1, 45}}};
    for (const auto &[shape, group] : cases)
        for (const data_type_t type : {dnnl_s4, dnnl_u8}) {
            SCOPED_TRACE(text(name_of(type), ' ', testing::PrintToString(shape), " by ",
                              testing::PrintToString(group)));
            builder_t g;
            for (const int64_t rows : {1, 7})
                times(g, g.input({rows, shape[1]}), g.grouped(type, shape, group, type), true);
            expect_right_every_way(g);
        }
}

TEST(QuantizedWeights, PerTensorAndPerChannelOnEitherAxis) {
    for (const int64_t rows : {1, 6}) {
        builder_t g;
        const auto codes = [&] { return g.constant({50, 37}, {}, dnnl_s8); };
        const auto x = [&] { return g.input({2, rows, 50}); };
        times(g, x(), g.per_tensor(Dequantize, codes(), dnnl_f32, 0.01F, -5), false);
        times(g, x(),
              g.op(DynamicDequantize, {codes(), g.input({1}), g.typed(dnnl_u8, {1})}, {}, dnnl_f32),
              false);
        for (const int64_t axis : {0, 1}) {
            const int64_t count = axis == 0 ? 50 : 37;
            attributes_t attributes = {{attr_t::qtype, std::string("per_channel")},
                                       {attr_t::axis, axis}};
            times(g, x(),
                  g.op(DynamicDequantize, {codes(), g.input({count}), g.typed(dnnl_s8, {1})},
                       attributes, dnnl_f32),
                  false);
            shape_t zero_points(count);
            std::iota(zero_points.begin(), zero_points.end(), -20);
            attributes[attr_t::zps] = zero_points;
            attributes[attr_t::scales] = std::vector<float>(zero_points.begin(), zero_points.end());
            times(g, x(), g.op(Dequantize, {codes()}, attributes, dnnl_f32), false);
        }
        expect_right_every_way(g);
    }
}

TEST(QuantizedWeights, ActivationsOfOneSignLoseNoAccuracyToTheZeroPoint) {
    builder_t g;
    const size_t x = g.input({1, 16384});
    times(g, x, g.grouped(dnnl_s8, {32, 16384}, {1, 16384}, no_type), true);
    expect_right_every_way(g, {.prepare = [&](const runner_t &runner) {
                               runner.set(x, {0.3, 0.9, 0.61, 0.77, 0.1});
                           }});
}

TEST(QuantizedWeights, AGatedMlpInEveryFloatType) {
    for (const data_type_t floats : {dnnl_f32, dnnl_bf16, dnnl_f16}) {
        builder_t g;
        const auto linear = [&](size_t x, int64_t depth, int64_t cols) {
            return times(g, x, g.grouped(dnnl_u4, {cols, depth}, {1, 32}, dnnl_u4, floats), true);
        };
        const size_t x = g.typed(floats, {2, 256}), gate = linear(x, 256, 320);
        linear(g.op(Multiply, {g.op(Multiply, {gate, g.op(Sigmoid, {gate})}), linear(x, 256, 320)}),
               320, 256);
        const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
        EXPECT_THAT(kernels_of(g), testing::MatchesRegex("(copy,)?gated_matmul,(copy,)?matmul"));
        expect_right_every_way(g);
    }
}

TEST(QuantizedWeights, TheCacheHoldsJustTheCodesWhileTheScalesVary) {
    builder_t g;
    const size_t weights = g.grouped(dnnl_u4, {128, 256}, {1, 32}, dnnl_u4), scales = 1;
    g[scales].property = dnnl_graph_tensor_property_variable;
    times(g, g.input({1, 256}), weights, true);
    api::set_constant_tensor_cache(1);
    runner_t runner(g.file());
    const uint64_t fills = constant_cache_statistics().fills;
    for (const double scale : {0.5, -2.0})
        expect_right(g.file(), runner,
                     {.prepare = [&](const runner_t &r) { r.set(scales, {scale, 1, 3}); }});
    EXPECT_EQ(constant_cache_statistics().fills, fills + 1);
    EXPECT_EQ(constant_cache_statistics().bytes, 128 * 256 / 2);
    api::set_constant_tensor_cache(0);
}

TEST(QuantizedWeights, ConstantScalesAreCachedBesideTheirCodes) {
    builder_t g;
    const size_t weights = g.grouped(dnnl_u4, {128, 512}, {1, 32}, dnnl_u4), scales = 1;
    times(g, g.input({1, 512}), weights, true);
    api::set_constant_tensor_cache(1);
    runner_t runner(g.file());
    const uint64_t fills = constant_cache_statistics().fills;
    for (const double scale : {0.5, 0.5, -2.0})
        expect_right(g.file(), runner,
                     {.prepare = [&](const runner_t &r) { r.set(scales, {scale, 1, 3}); }});
    EXPECT_EQ(constant_cache_statistics().fills, fills + 2);
    // A group has 16 bytes of codes, a scale in f32, and a byte for its zero point.
    EXPECT_EQ(constant_cache_statistics().bytes, 128 * 16 * (16 + 4 + 1));
    api::set_constant_tensor_cache(0);
}

TEST(QuantizedWeights, UnderAnyTheGatedMlpStoresItsHiddenValuesRounded) {
    for (const data_type_t type : {dnnl_u4, dnnl_s8})
        for (const auto &[rows, hidden] : {std::pair<int64_t, int64_t>{1, 320}, {45, 75}}) {
            builder_t g;
            g.settings.fpmath = dnnl_fpmath_mode_any;
            const auto linear = [&](size_t x, int64_t depth, int64_t cols) {
                const int64_t group = depth % 32 == 0 ? 32 : depth;
                return times(g, x, g.grouped(type, {cols, depth}, {1, group}, type), true);
            };
            const size_t x = g.input({rows, 256}), gate = linear(x, 256, hidden);
            linear(g.op(Multiply, {g.op(ReLU, {gate}), linear(x, 256, hidden)}), hidden, 50);
            const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
            // AMX takes many rows in bf16.
            EXPECT_THAT(kernels_of(g),
                        testing::MatchesRegex("to_(integers|bf16),gated_matmul,matmul"));
            expect_right_every_way(g, {.tolerance = 2e-2});
        }
}

TEST(QuantizedWeights, OnlyFpmathAnyRoundsTheActivations) {
    for (const data_type_t type : {dnnl_u4, dnnl_s8})
        for (const int64_t depth : {34, 1122}) {
            builder_t g;
            const size_t x = g.input({2, 11, depth});
            times(g, x, g.grouped(type, {75, depth}, {1, depth}, type), true);
            EXPECT_EQ(kernels_of(g), "matmul");
            g.settings.fpmath = dnnl_fpmath_mode_any;
            EXPECT_EQ(kernels_of(g), "to_integers,matmul");
            expect_right_every_way(g);
            expect_right_every_way(g, {.prepare = [&](const runner_t &runner) {
                                       auto *values =
                                           reinterpret_cast<float *>(runner.storage(x).data());
                                       std::fill_n(values, depth, 0.0F);
                                       values[depth + 5] = NAN;
                                   }});
        }
}

TEST(QuantizedWeights, FpmathAnyMultipliesNibblesByBytesForAnyNumberOfRows) {
    for (const data_type_t type : {dnnl_u4, dnnl_s4})
        for (const auto &[depth, group] :
             {std::pair<int64_t, int64_t>{32, 32}, {1248, 96}, {4352, 4352}})
            for (const int64_t rows : {1, 2, 7}) {
                SCOPED_TRACE(text(name_of(type), ", K ", depth, ", M ", rows));
                builder_t g;
                g.settings.fpmath = dnnl_fpmath_mode_any;
                const size_t x = g.input({rows, depth});
                times(g, x, g.grouped(type, {83, depth}, {1, group}, rows == 2 ? no_type : type),
                      true);
                EXPECT_EQ(kernels_of(g), "to_integers,matmul");
                expect_right_every_way(g, {.tolerance = 1e-2});
            }
}

TEST(QuantizedWeights, TheCacheStaysWithinFifteenPercentOfTheirSize) {
    api::set_constant_tensor_cache(1);
    for (const data_type_t type : {dnnl_u4, dnnl_s8})
        for (const shape_t &shape : {shape_t{256, 1024}, {300, 2048}, {1000, 96}, {250, 4096}}) {
            builder_t g;
            times(g, g.input({1, shape[1]}), g.grouped(type, shape, {1, 32}, no_type, dnnl_f32),
                  true);
            runner_t runner(g.file());
            runner.run();
            const int64_t codes = shape[0] * shape[1];
            const auto given =
                static_cast<double>(bytes_of(type, codes) + bytes_of(dnnl_f32, codes / 32));
            EXPECT_NEAR(static_cast<double>(constant_cache_statistics().bytes), 1.075 * given,
                        0.075 * given);
        }
    api::set_constant_tensor_cache(0);
}

TEST(Dequantize, FifteenNibblesAtTheEndOfAPageAndRowsThatStartMidByte) {
    builder_t g;
    g.grouped(dnnl_u4, {3, 5}, {1, 5}, dnnl_u4);
    g.grouped(dnnl_s4, {6, 15}, {2, 3}, dnnl_s32, dnnl_bf16);
    times(g, g.input({1, 5}), g.grouped(dnnl_u4, {3, 5}, {1, 5}, no_type), true);
    expect_right_every_way(g);
}

TEST(Dequantize, ScalesThatDoNotFitAreAnInvalidShape) {
    builder_t g;
    g.grouped(dnnl_u8, {4, 64}, {1, 32}, no_type);
    g.declare(1, {4, 3});
    EXPECT_EQ(status_of([&] { runner_t(g.file()).compile(); }), dnnl_invalid_shape);
    EXPECT_THAT(last_error(), HasSubstr("scales of shape [4,3] do not fit groups of [4,2]"));
}

TEST(Quantize, AddsTheZeroPointThenRoundsToEvenThenSaturates) {
    const std::vector<double> values = {-1e30, -HUGE_VAL, -70, -0.75, -0.25,   0.25,
                                        0.75,  1.25,      63,  200,   HUGE_VAL};
    for (const data_type_t type : {dnnl_s8, dnnl_u8}) {
        builder_t g;
        const size_t x = g.input({3, std::ssize(values)}), scale = g.input({1}),
                     zero_point = g.typed(dnnl_s32, {1});
        g.per_tensor(Dequantize, g.per_tensor(Quantize, x, type, 0.5F, 3), dnnl_f32, 2, 1);
        g.op(DynamicQuantize, {x, scale, zero_point}, {}, type);
        expect_right_every_way(g,
                               {[&](const runner_t &runner) { runner.set(x, values); }, 1e-30, 0});
    }
}

TEST(Int8, ProductsAtTheEndsOfTheRangeDoNotSaturate) {
    const auto product = [](const std::vector<double> &source, data_type_t type,
                            const std::vector<double> &weights) {
        const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
        builder_t g;
        const size_t x = g.typed(dnnl_u8, {1, std::ssize(source)}),
                     w = g.constant({std::ssize(source), 1}, {}, type);
        const size_t y = times(g, g.per_tensor(Dequantize, x, dnnl_f32, 1),
                               g.per_tensor(Dequantize, w, dnnl_f32, 1), false);
        runner_t runner(g.file());
        runner.set(x, source);
        runner.set(w, weights);
        runner.run();
        return runner.storage(y).read().values.at(0);
    };
    EXPECT_EQ(product({255, 255}, dnnl_s8, {127, 127}), 64770);
    EXPECT_EQ(product({1}, dnnl_u8, {200}), 200);
}

TEST(Int8, ManyRowsSumTheirProductsExactly) {
    builder_t g;
    const size_t x = g.typed(dnnl_u8, {9, 512}), w = g.constant({512, 20}, {}, dnnl_s8);
    times(g, g.per_tensor(Dequantize, x, dnnl_f32, 1), g.per_tensor(Dequantize, w, dnnl_f32, 1),
          false);
    expect_right_every_way(g, {[&](const runner_t &runner) {
                                   runner.set(x, {255});
                                   runner.set(w, {127, -128, 125});
                               },
                               1e-30, 0});
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    EXPECT_EQ(kernels_of(g), "matmul");
}

TEST(Int8, BothProductsOfAttentionAreInIntegers) {
    builder_t g;
    const auto operand = [&](const shape_t &shape, int64_t zero_point) {
        return g.per_tensor(Dequantize, g.typed(dnnl_u8, shape), dnnl_f32, 1.0F / 256, zero_point);
    };
    const size_t queries = operand({2, 3, 9, 24}, 134);
    const size_t probabilities = g.softmax(times(g, queries, operand({2, 3, 21, 24}, 128), true));
    const size_t codes = g.per_tensor(Quantize, probabilities, dnnl_u8, 1.0F / 255);
    times(g, g.per_tensor(Dequantize, codes, dnnl_f32, 1.0F / 255), operand({2, 3, 21, 24}, 130),
          false);
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    EXPECT_EQ(kernels_of(g), "matmul | rows | matmul");
    expect_right_every_way(g);
}

TEST(Int8, AGatedMlpKeepsItsActivationsInEightBits) {
    builder_t g;
    const auto linear = [&](size_t x, int64_t depth, int64_t cols) {
        const size_t codes = g.constant({cols, depth}, {}, dnnl_s8);
        return times(g, x, g.per_tensor(Dequantize, codes, dnnl_f32, 0.002F), true);
    };
    const size_t x = g.per_tensor(Dequantize, g.typed(dnnl_u8, {9, 50}), dnnl_f32, 0.01F, 120);
    const size_t hidden = g.op(Multiply, {g.op(ReLU, {linear(x, 50, 70)}), linear(x, 50, 70)});
    const size_t codes = g.per_tensor(Quantize, hidden, dnnl_s8, 0.05F);
    linear(g.per_tensor(Dequantize, codes, dnnl_f32, 0.05F), 70, 50);
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    EXPECT_EQ(kernels_of(g), "gated_matmul,matmul");
    expect_right_every_way(g, {.may_cancel = true});
}

TEST(Int8, ScalesAndZeroPointsThatComeAtExecuteInABatchOfDeepProducts) {
    builder_t g;
    const size_t x =
        g.op(DynamicDequantize,
             {g.typed(dnnl_s8, {2, 3300, 7}), g.input({1}), g.typed(dnnl_s8, {1})}, {}, dnnl_f32);
    const size_t weights =
        g.op(DynamicDequantize,
             {g.constant({2, 3300, 70}, {}, dnnl_u8), g.input({70}), g.typed(dnnl_u8, {70})},
             {{attr_t::qtype, std::string("per_channel")}, {attr_t::axis, int64_t{2}}}, dnnl_f32);
    g.op(MatMul, {x, weights}, {{attr_t::transpose_a, true}});
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    EXPECT_EQ(kernels_of(g), "copy,matmul");
    expect_right_every_way(g);
}

TEST(Int8, EitherSignOnEitherSideWithZeroPointsAndAnEpilogue) {
    for (const data_type_t source : {dnnl_u8, dnnl_s8})
        for (const data_type_t weights : {dnnl_u8, dnnl_s8})
            for (const int64_t rows : {1, 7, 50}) {
                builder_t g;
                const auto dequantized = [&](size_t codes, data_type_t type) {
                    return g.per_tensor(Dequantize, codes, dnnl_f32, 0.01F,
                                        type == dnnl_u8 ? 120 : -3);
                };
                const auto product = [&] {
                    return g.op(MatMul, {dequantized(g.typed(source, {rows, 1101}), source),
                                         dequantized(g.constant({1101, 70}, {}, weights), weights),
                                         g.constant({70})});
                };
                product();
                const size_t sum =
                    g.op(Add, {product(), dequantized(g.typed(dnnl_s8, {rows, 70}), dnnl_s8)});
                g.per_tensor(Quantize, g.op(ReLU, {sum}), dnnl_u8, 0.25F, 2);
                expect_right_every_way(g);
            }
}

} // namespace
} // namespace graft::test
