// Each row of the dot table that this CPU can run, also where a faster one would be chosen. Listing
// a row is all that it takes to have it tested here.
#include <bit>
#include <cmath>

#include <hwy/targets.h>

#include "backend/stock/cpu.hpp"
#include "base/failure.hpp"
#include "kernels/matmul/dot_choice.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using simd::arithmetic_t;
using simd::dot_t;
using simd::feature_t;

/// What a product needs for the row to be chosen.
dot_operands_t operands_for(const dot_t &dot) {
    switch (dot.arithmetic) {
    case arithmetic_t::int8: return {.source = dnnl_u8, .weights = dnnl_s8};
    case arithmetic_t::bf16:
        if (is_float(dot.weights)) return {.source = dnnl_bf16, .weights = dnnl_bf16};
        return {.weights = dot.weights, .fpmath = dnnl_fpmath_mode_any, .is_worth_decoding = true};
    case arithmetic_t::blocks:
        return {.weights = dot.weights, .fpmath = dnnl_fpmath_mode_any, .groups_hold_blocks = true};
    case arithmetic_t::f32: break;
    }
    if (!is_float(dot.weights)) return {.weights = dot.weights};
    // The baseline target multiplies bf16 in f32 only where it reads the weights in place.
    return {.source = dot.weights,
            .weights = dot.weights,
            .layout = dot_operands_t::layout_t::contiguous_rows};
}

/// Runs the test for each row that it `applies` to, with no feature but the row's own.
void for_each_row(function_ref_t<bool(const dot_t &)> applies,
                  function_ref_t<void(const dot_t &)> test) {
    adopt_isa_limit();
    std::vector<feature_t> usable;
    for (const int64_t target : tested_targets()) {
        use_target(target);
        for (const dot_t &dot : simd::dot_table())
            if (dot.needs != feature_t::none && simd::may_use(dot.needs))
                usable.push_back(dot.needs);
    }
    const auto keep = [&](std::optional<feature_t> only) {
        for (const feature_t feature : usable)
            simd::set_forbidden(feature, only && feature != only);
    };

    int tested = 0;
    for (const int64_t target : tested_targets()) {
        use_target(target);
        for (const dot_t &dot : simd::dot_table()) {
            if (!applies(dot) || !simd::may_use(dot.needs)) continue;
            SCOPED_TRACE(text(hwy::TargetName(target), ", ", dot.name));
            keep(dot.needs);
            use_target(target);
            EXPECT_STREQ(choose_dot(operands_for(dot)).name, dot.name);
            test(dot);
            keep(std::nullopt);
            ++tested;
        }
    }
    use_target(0);
    EXPECT_GT(tested, 0);
}

bool has_float_weights(const dot_t &dot) {
    return is_float(dot.weights);
}

bool is_exact(const dot_t &dot) {
    return dot.arithmetic == arithmetic_t::int8;
}

bool has_scaled_codes(const dot_t &dot) {
    return !has_float_weights(dot) && !is_exact(dot);
}

data_type_t of_other_sign(data_type_t codes) {
    if (codes == dnnl_u4) return dnnl_s4;
    return codes == dnnl_u8 ? dnnl_s8 : dnnl_u8;
}

/// Each height of a tile, and then more than AMX has in one register and in two.
constexpr int64_t row_counts[] = {1, 2, 3, 4, 5, 6, 17, 35};
/// A narrow tile, a partial vector and an odd panel on every target.
constexpr int64_t ragged_cols = 83;

const check_options_t to_the_bit = {.pointwise = 1e-30, .floor = 0};

check_options_t with_inputs(std::map<size_t, std::vector<double>> inputs, check_options_t options) {
    options.prepare = [inputs = std::move(inputs)](const runner_t &runner) {
        for (const auto &[id, values] : inputs)
            runner.set(id, values);
    };
    return options;
}

TEST(DotTable, FloatsInEveryTileAndRoute) {
    for_each_row(has_float_weights, [](const dot_t &dot) {
        for (const bool transposed : {false, true}) {
            builder_t g;
            for (const int64_t rows : row_counts) {
                // An odd depth ends within a pair, and this one also within a tile of AMX.
                const int64_t depth = rows % 2 == 0 ? 64 : 43;
                const shape_t weights =
                    transposed ? shape_t{ragged_cols, depth} : shape_t{depth, ragged_cols};
                g.op(MatMul,
                     {g.typed(dot.weights, {rows, depth}), g.constant(weights, {}, dot.weights)},
                     {{attr_t::transpose_b, transposed}}, dnnl_f32);
            }
            expect_right_on_this_target(g);
        }
    });
}

TEST(DotTable, FloatsAtTheEndsOfTheirRange) {
    for_each_row(has_float_weights, [](const dot_t &dot) {
        const bool is_f16 = dot.weights == dnnl_f16;
        const double huge = is_f16 ? 65504 : 0x1.FEp127, tiny = is_f16 ? 0x1p-24 : 0x1p-126;
        builder_t g;
        const size_t x = g.typed(dot.weights, {14, 5}), w = g.constant({5, 20}, {}, dot.weights);
        g.op(MatMul, {x, w}, {}, dnnl_f32);
        expect_right_on_this_target(g,
                                    with_inputs({{x, {huge}}, {w, {tiny, -tiny, 0}}}, to_the_bit));
        expect_right_on_this_target(g, with_inputs({{x, {tiny}}, {w, {-huge}}}, to_the_bit));

        // What fills up the last pair of a row must not take in the infinity that follows it.
        std::vector<double> one_wild_row(15, 1);
        one_wild_row[5] = HUGE_VAL;
        one_wild_row[14] = NAN;
        expect_right_on_this_target(g, with_inputs({{x, one_wild_row}, {w, {2}}}, to_the_bit));
    });
}

TEST(DotTable, SumsInBf16MayRoundToOdd) {
    for_each_row(has_float_weights, [](const dot_t &dot) {
        for (const int64_t depth : {2, 4, 200}) {
            builder_t g;
            const size_t x = g.typed(dot.weights, {3, depth});
            const size_t w = g.constant({depth, 20}, {}, dot.weights);
            g.op(MatMul, {x, w}, {}, dnnl_f32);
            // Each pair is just above a power of two, where rounding to odd loses the most.
            const double bound = static_cast<double>(depth + 2) * 0x1p-24;
            expect_right_on_this_target(
                g, with_inputs({{x, {0x1p14, 0x1p-14}}, {w, {1}}}, {.pointwise = bound}));
        }
    });
}

struct exact_case_t {
    data_type_t source;
    data_type_t weights;
    int64_t source_zero_point;
    int64_t weights_zero_point;

    size_t dequantized(builder_t &g, size_t codes, bool is_source, float scale = 1) const {
        return g.per_tensor(Dequantize, codes, dnnl_f32, scale,
                            is_source ? source_zero_point : weights_zero_point);
    }
};

constexpr exact_case_t exact_cases[] = {{dnnl_u8, dnnl_s8, 0, 0},
                                        {dnnl_u8, dnnl_s8, 255, -128},
                                        {dnnl_u8, dnnl_u8, 117, 255},
                                        {dnnl_s8, dnnl_s8, 127, 0},
                                        {dnnl_s8, dnnl_u8, -128, 0}};

double end_of(data_type_t type, bool is_upper) {
    return (type == dnnl_s8 ? -128 : 0) + (is_upper ? 255 : 0);
}

TEST(DotTable, ExactSumsInEveryTileWithEitherSign) {
    for_each_row(is_exact, [](const dot_t &) {
        builder_t g;
        for (size_t i = 0; i < std::size(row_counts); ++i) {
            const exact_case_t &types = exact_cases[i % std::size(exact_cases)];
            const int64_t depth = i % 3 == 0 ? 72 : 131;
            const bool transposed = i % 2 == 0;
            const shape_t weights =
                transposed ? shape_t{ragged_cols, depth} : shape_t{depth, ragged_cols};
            g.op(MatMul,
                 {types.dequantized(g, g.typed(types.source, {row_counts[i], depth}), true),
                  types.dequantized(g, g.constant(weights, {}, types.weights), false)},
                 {{attr_t::transpose_b, transposed}});
        }
        expect_right_on_this_target(g, to_the_bit);
    });
}

TEST(DotTable, ExactSumsFillThirtyTwoBits) {
    // 255 * 255 * 33,025 is the last such sum that fits. With one term more, the product is in f32.
    for_each_row(is_exact, [](const dot_t &) {
        for (const auto &[types, depth] :
             {std::pair{exact_cases[1], 33025}, {exact_cases[4], 33025}, {exact_cases[4], 33026}}) {
            builder_t g;
            const size_t x = g.typed(types.source, {1, depth});
            const size_t w = g.constant({depth, 2}, {}, types.weights);
            g.op(MatMul, {types.dequantized(g, x, true), types.dequantized(g, w, false)});
            EXPECT_EQ(kernels_of(g), depth == 33025 ? "matmul" : "rows,matmul");
            const double furthest = end_of(types.source, types.source_zero_point < 0);
            expect_right_on_this_target(
                g, with_inputs({{x, {furthest}},
                                {w, {end_of(types.weights, true), end_of(types.weights, false)}}},
                               {}));
        }
    });
}

TEST(DotTable, ConvolutionsPadWithTheZeroPoint) {
    for_each_row(is_exact, [](const dot_t &) {
        builder_t g;
        for (const exact_case_t &types : exact_cases) {
            const int64_t inputs = types.source == dnnl_u8 ? 3 : 18;
            g.windowed(
                Convolution,
                {types.dequantized(g, g.typed(types.source, {1, 5, 7, inputs}), true),
                 types.dequantized(g, g.constant({35, inputs, 3, 3}, {}, types.weights), false)},
                2,
                {{attr_t::weights_format, std::string("OIX")},
                 {attr_t::pads_begin, shape_t{1, 2}},
                 {attr_t::pads_end, shape_t{1, 0}}});
        }
        expect_right_on_this_target(g, to_the_bit);
    });
}

TEST(DotTable, ScaledCodesInEveryTileAndKindOfGroup) {
    for_each_row(has_scaled_codes, [](const dot_t &dot) {
        // One block to a group, several, and one group that ends within a block.
        constexpr std::pair<int64_t, int64_t> groupings[] = {{96, 32}, {128, 64}, {75, 75}};
        builder_t g;
        g.settings.fpmath = operands_for(dot).fpmath;
        for (size_t i = 0; i < std::size(row_counts); ++i) {
            const auto [depth, group] = groupings[i % std::size(groupings)];
            const data_type_t type = i % 2 == 0 ? dot.weights : of_other_sign(dot.weights);
            const data_type_t zero_points = i % 4 == 3 ? no_type : type;
            g.op(MatMul,
                 {g.input({row_counts[i], depth}),
                  g.grouped(type, {ragged_cols, depth}, {1, group}, zero_points)},
                 {{attr_t::transpose_b, true}});
        }
        expect_right_on_this_target(g);
    });
}

TEST(DotTable, ManyRowsOfScaledCodesOverSeveralBlocks) {
    for_each_row(has_scaled_codes, [](const dot_t &dot) {
        for (const data_type_t floats : {dnnl_f32, dnnl_bf16}) {
            builder_t g;
            g.settings.fpmath = operands_for(dot).fpmath;
            // Groups that a block of K cuts in two, and one group for all of it.
            for (const int64_t group : {96, 576})
                g.op(MatMul, {g.typed(floats, {25, 576}),
                              g.grouped(dot.weights, {576, 37}, {group, 1}, dot.weights, floats)});
            expect_right_on_this_target(g);
        }
    });
}

TEST(DotTable, AScaleThatIsNoNumberShows) {
    for_each_row(has_scaled_codes, [](const dot_t &dot) {
        builder_t g;
        g.settings.fpmath = operands_for(dot).fpmath;
        const size_t x = g.input({25, 32});
        const size_t scales = x + 2;
        g.op(MatMul, {x, g.grouped(dot.weights, {32, 20}, {32, 1}, no_type)});
        // All its bits are set, so any rounding carries into the sign.
        expect_right_on_this_target(g,
                                    with_inputs({{scales, {std::bit_cast<double>(~0ULL), 1}}}, {}));
    });
}

TEST(DotTable, SumsAreFinishedWithEveryStage) {
    const auto is_narrow = [](const dot_t &dot) {
        return is_exact(dot) || (dot.arithmetic == arithmetic_t::bf16 && has_float_weights(dot));
    };
    for_each_row(is_narrow, [](const dot_t &dot) {
        const data_type_t floats = is_exact(dot) ? dnnl_f32 : dnnl_bf16;
        builder_t g;
        // Whole panels and not, with one block of K and with several.
        const auto product = [&](int64_t depth, int64_t cols, const exact_case_t &types) {
            const shape_t source = {2, 19, depth}, weights = {depth, cols};
            if (!is_exact(dot))
                return std::vector{g.typed(floats, source), g.constant(weights, {}, floats)};
            return std::vector{
                types.dequantized(g, g.typed(types.source, source), true, 0.01F),
                types.dequantized(g, g.constant(weights, {}, types.weights), false, 0.001F)};
        };
        std::vector with_bias = product(70, 64, exact_cases[0]);
        with_bias.push_back(g.constant({64}, {3}, floats));
        g.op(GELU, {g.op(MatMul, with_bias)});

        const size_t biased = g.op(Add, {g.constant({1, 1, 45}, {}, floats),
                                         g.op(MatMul, product(9, 45, exact_cases[2]))});
        const size_t activated = g.op(GELU, {biased}, {{attr_t::mode, std::string("gelu_tanh")}});
        g.op(ReLU, {g.op(Add, {activated, g.typed(floats, {2, 19, 45})})});

        const size_t deep = g.op(MatMul, product(2100, 32, exact_cases[0]), {}, dnnl_f32);
        const size_t sum = g.op(Add, {deep, g.input({2, 19, 32})});
        g.per_tensor(Quantize, sum, dnnl_s8, 0.02F, -3);
        expect_right_on_this_target(g);
    });
}

TEST(DotTable, OneRowReadsColumnsOfCodesWhereTheyLie) {
    const auto has_code_columns = [](const dot_t &dot) {
        return has_scaled_codes(dot) && dot.columns != nullptr;
    };
    for_each_row(has_code_columns, [](const dot_t &dot) {
        builder_t g;
        for (const data_type_t type : {dot.weights, of_other_sign(dot.weights)})
            for (const auto &[group, zero_points] : {std::pair{128, type}, {1280, no_type}})
                g.op(MatMul,
                     {g.input({1, 1280}), g.grouped(type, {39, 1280}, {1, group}, zero_points)},
                     {{attr_t::transpose_b, true}});
        expect_right_on_this_target(g);
    });
}

TEST(DotTable, ScaledCodesDoNotSaturate) {
    for_each_row(has_scaled_codes, [](const dot_t &dot) {
        builder_t g;
        g.settings.fpmath = operands_for(dot).fpmath;
        const size_t x = g.input({6, 64});
        const size_t codes = x + 1;
        g.op(MatMul, {x, g.grouped(dot.weights, {64, 20}, {32, 1}, no_type)});
        const double largest_code =
            dot.weights == dnnl_u4 ? 15 : end_of(dot.weights, dot.weights == dnnl_u8);
        // Values of one magnitude all round to the largest integer, and so lose nothing.
        for (const double value : {1e30, -127.0, 1e-25})
            expect_right_on_this_target(
                g, with_inputs({{x, {value}}, {codes, {largest_code}}}, {.tolerance = 2e-5}));
    });
}

} // namespace
} // namespace graft::test
