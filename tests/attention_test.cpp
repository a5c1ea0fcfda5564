#include "base/failure.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

size_t scores_of(builder_t &g, size_t queries, size_t keys) {
    return g.op(MatMul, {queries, keys}, {{attr_t::transpose_b, true}}, dnnl_f32);
}

/// [batch, heads, length, size]
struct heads_t {
    int64_t batch = 2, heads = 3, queries = 19, keys = 45, size = 16, value_size = 16;

    size_t scores(builder_t &g) const {
        const size_t q = g.input({batch, heads, queries, size});
        return scores_of(g, q, g.input({batch, heads, keys, size}));
    }
    size_t values(builder_t &g) const { return g.input({batch, heads, keys, value_size}); }
    size_t finish(builder_t &g, size_t logits, const char *mode = "inf_as_zero") const {
        return g.op(MatMul, {g.softmax(logits, mode), values(g)});
    }
};

size_t position(builder_t &g, size_t like, int64_t axis) {
    return g.op(GenIndex, {like}, {{attr_t::axis, axis}});
}

size_t causal(builder_t &g, size_t scores, size_t fill, int64_t row_axis = -2,
              int64_t col_axis = -1) {
    return g.op(Select,
                {g.op(GreaterEqual, {position(g, scores, row_axis), position(g, scores, col_axis)}),
                 scores, fill});
}

void expect_one_kernel(const builder_t &g, const check_options_t &options = {}) {
    EXPECT_EQ(kernels_of(g), "attention");
    expect_right_every_way(g, options);
}

TEST(Attention, RaggedSizes) {
    for (const heads_t &shape : {heads_t{1, 1, 1, 1, 1, 1},
                                 {1, 2, 3, 17, 8, 8},
                                 {1, 2, 12, 33, 40, 24},
                                 {1, 1, 13, 5, 7, 1},
                                 {2, 1, 1, 1100, 64, 70},
                                 {1, 1, 4, 600, 128, 128},
                                 {1, 1, 50, 700, 33, 47},
                                 {1, 1, 410, 31, 8, 8}}) {
        SCOPED_TRACE(text(shape.queries, " queries, ", shape.keys, " keys"));
        builder_t g;
        shape.finish(g, g.op(Multiply, {shape.scores(g), g.input({1})}));
        expect_one_kernel(g);
    }
}

TEST(Attention, CompressedKeysAndValuesAreDecodedInside) {
    // Groups along the head, of the whole head, by channel, along the keys, and ragged.
    const std::vector<std::pair<shape_t, shape_t>> cases = {{{2, 2, 300, 64}, {1, 1, 1, 32}},
                                                            {{1, 2, 70, 40}, {1, 1, 1, 40}},
                                                            {{2, 2, 70, 40}, {2, 1, 70, 1}},
                                                            {{1, 2, 640, 64}, {1, 2, 40, 1}},
                                                            {{1, 3, 35, 15}, {1, 1, 7, 5}}};
    for (const auto &[shape, group] : cases)
        for (const data_type_t type : {dnnl_s4, dnnl_u4, dnnl_s8, dnnl_u8})
            for (const int64_t queries : {1, 20}) {
                SCOPED_TRACE(text(testing::PrintToString(group), ", type ", type, ", ", queries,
                                  " queries"));
                const data_type_t zeros = type == dnnl_s8   ? no_type
                                          : type == dnnl_u4 ? dnnl_s32
                                                            : type;
                builder_t g;
                const size_t q = g.input({shape[0], shape[1], queries, shape[3]});
                const size_t scores = scores_of(g, q, g.grouped(type, shape, group, zeros));
                const size_t masked = queries == 1 ? scores : causal(g, scores, g.input({1}));
                g.op(MatMul, {g.softmax(masked), g.grouped(type, shape, group, zeros)});
                expect_one_kernel(g, {.prepare = [](const runner_t &runner) {
                                      runner.set(2, {0.02, 0.01, 0.03, 0.015, 0.025, 0.005, 0.012});
                                  }});
            }
}

TEST(Attention, AFewQueriesDecodeInRegistersWhicheverWayTheCacheLies) {
    for (const data_type_t type : {dnnl_s4, dnnl_u8})
        for (const int64_t queries : {2, 3, 7}) {
            SCOPED_TRACE(text("type ", type, ", ", queries, " queries"));
            builder_t g;
            const size_t q = g.input({1, 2, queries, 64});
            // Keys with the tokens last, and parameters for each feature of 64 tokens.
            const size_t scores =
                queries == 3
                    ? g.op(MatMul, {q, g.grouped(type, {1, 2, 64, 576}, {1, 1, 1, 64}, type)})
                    : scores_of(g, q, g.grouped(type, {1, 2, 576, 64}, {1, 1, 1, 16}, type));
            const shape_t value_group = queries == 2 ? shape_t{1, 1, 48, 1} : shape_t{1, 1, 1, 32};
            g.op(MatMul, {g.softmax(scores), g.grouped(type, {1, 2, 576, 96}, value_group, type)});
            expect_one_kernel(g);
        }
}

TEST(Attention, InBf16WithAScaleThatIsNoPowerOfTwo) {
    for (const heads_t &shape : {heads_t{1, 2, 29, 35, 15, 21}, {1, 1, 300, 300, 32, 40}})
        for (const data_type_t type : {dnnl_bf16, dnnl_f32}) {
            builder_t g;
            if (type == dnnl_f32) g.settings.fpmath = dnnl_fpmath_mode_bf16;
            const auto operand = [&](int64_t length, int64_t size) {
                return g.typed(type, {shape.batch, shape.heads, length, size});
            };
            const size_t scale = g.input({1}), q = operand(shape.queries, shape.size);
            const size_t scores =
                g.op(Multiply, {scores_of(g, q, operand(shape.keys, shape.size)), scale});
            const size_t probabilities = g.softmax(causal(g, scores, g.input({1})), "none", type);
            g.op(MatMul, {probabilities, operand(shape.keys, shape.value_size)});
            expect_one_kernel(g, {.prepare = [&](const runner_t &r) { r.set(scale, {0.71}); }});
        }
}

TEST(Attention, AFillOfNanIsNotTakenForAnUnmaskedScore) {
    const heads_t shape{1, 1, 90, 70};
    builder_t g;
    const size_t fill = g.input({1});
    shape.finish(g, causal(g, shape.scores(g), fill));
    expect_one_kernel(g, {.prepare = [&](const runner_t &runner) { runner.set(fill, {NAN}); }});
}

TEST(Attention, CompressedKeysAreSharedByHeadsThroughViews) {
    builder_t g;
    const auto cache = [&] {
        const size_t by_token =
            g.grouped(dnnl_s4, {2, 50, 3, 64}, {1, 1, 1, 32}, dnnl_s4, dnnl_f16);
        return g.reshape(g.transpose(by_token, {0, 2, 1, 3}), {2, 3, 1, 50, 64});
    };
    const size_t q = g.typed(dnnl_f16, {2, 3, 4, 1, 64});
    const size_t probabilities = g.softmax(scores_of(g, q, cache()), "none", dnnl_f16);
    g.op(MatMul, {probabilities, cache()});
    expect_one_kernel(g);
}

TEST(Attention, CodesThatAReshapeCutsAcrossAreDecodedBeforehand) {
    builder_t g;
    const size_t q = g.input({1, 2, 3, 16});
    const size_t keys = g.reshape(g.grouped(dnnl_u8, {10, 64}, {1, 32}, no_type), {1, 2, 20, 16});
    g.op(MatMul, {g.softmax(scores_of(g, q, keys)), g.input({1, 2, 20, 16})});
    EXPECT_EQ(kernels_of(g), "dequantize,attention");
    expect_right_every_way(g);
}

TEST(Attention, ScaleByAnyOpOrNone) {
    const heads_t shape;
    for (const kind_t kind : {Multiply, Divide, Wildcard}) {
        builder_t g;
        const size_t scores = shape.scores(g);
        shape.finish(g, kind == Wildcard ? scores : g.op(kind, {scores, g.host_scalar()}));
        expect_one_kernel(g);
    }
}

TEST(Attention, EachHeadReadsItsOwnSliceOfTheMask) {
    const heads_t shape{2, 4, 21, 21};
    for (const shape_t &mask : {shape_t{1, 1, 21, 21},
                                {1, 4, 21, 21},
                                {2, 4, 21, 21},
                                {2, 1, 1, 21},
                                {21},
                                {2, 4, 21, 1}}) {
        builder_t g;
        shape.finish(g, g.op(Add, {g.input(mask), shape.scores(g)}));
        expect_one_kernel(g);
    }
}

TEST(Attention, BooleanMasksInEitherBranchOrderAndInGptOrder) {
    const heads_t shape;
    for (const bool true_is_masked : {false, true}) {
        builder_t g;
        const size_t scores = shape.scores(g), fill = g.input({}),
                     condition = g.typed(dnnl_boolean, {2, 1, 19, 45});
        const size_t masked = g.op(
            Select, {condition, true_is_masked ? fill : scores, true_is_masked ? scores : fill});
        shape.finish(g, g.op(Add, {g.op(Divide, {masked, g.input({})}), g.input({45})}));
        expect_one_kernel(g);
    }
}

TEST(Attention, CausalMaskWithAnyFill) {
    const heads_t shape{1, 1, 600, 610, 64, 64};
    // Zero is no mask to skip, and neither is -20, whose terms are small but there.
    for (const double value : {-HUGE_VAL, -3e38, -1e4, -20.0, 0.0}) {
        builder_t g;
        const size_t fill = g.input({1});
        shape.finish(g, causal(g, shape.scores(g), fill));
        expect_one_kernel(g,
                          {.prepare = [&](const runner_t &runner) { runner.set(fill, {value}); }});
    }
}

TEST(Attention, BottomRightMaskWithLengthsThatAreNotTheShapes) {
    const heads_t shape{1, 2, 30, 90};
    for (const double key_length : {90, 55, 12}) {
        builder_t g;
        const size_t scores = shape.scores(g), keys = g.host_scalar(dnnl_s32),
                     queries = g.host_scalar(dnnl_s32);
        const size_t last_key =
            g.op(Subtract, {g.op(Add, {position(g, scores, 2), keys}), queries});
        shape.finish(g, g.op(Select, {g.op(GreaterEqual, {last_key, position(g, scores, 3)}),
                                      scores, g.input({1})}));
        expect_one_kernel(g, {.prepare = [&](const runner_t &runner) {
                              runner.set(keys, {key_length});
                              runner.set(queries, {30});
                          }});
    }
}

TEST(Attention, EachRowMayHaveAnEdgeOfItsOwnOnEitherSide) {
    const heads_t shape{1, 1, 30, 700};
    for (const bool keeps_early_keys : {true, false}) {
        builder_t g;
        const size_t scores = shape.scores(g), edge = g.typed(dnnl_s32, {30, 1}),
                     key = position(g, scores, -1);
        const size_t keep =
            g.op(GreaterEqual, {keeps_early_keys ? edge : key, keeps_early_keys ? key : edge});
        shape.finish(g, g.op(Select, {keep, scores, g.input({1})}));
        expect_one_kernel(g, {.prepare = [&](const runner_t &runner) {
                              runner.set(edge, {-1, 20, 400, 650, 90, 3, 800});
                          }});
    }
}

TEST(Attention, MaskedKeysAreNotRead) {
    // NaN in the values would show if it met even a probability of zero.
    for (const int64_t queries : {2, 40}) {
        const heads_t shape{1, 1, queries, 256};
        builder_t g;
        const size_t keep = g.typed(dnnl_boolean, {256});
        const size_t probabilities = g.softmax(g.op(Select, {keep, shape.scores(g), g.input({1})}));
        const size_t values = shape.values(g), y = g.op(MatMul, {probabilities, values});
        std::vector<double> window(256, 0), poisoned(size_t{256} * 16, NAN);
        std::fill_n(window.begin() + 64, 64, 1);
        std::fill_n(poisoned.begin() + 64 * 16, 64 * 16, 3);
        runner_t runner(g.file());
        runner.set(keep, window);
        runner.set(values, poisoned);
        runner.run();
        EXPECT_THAT(runner.storage(y).read().values, testing::Each(testing::DoubleNear(3, 1e-5)));
    }
}

TEST(Attention, AMaskThatComparesTheScoresSkipsNothing) {
    const heads_t shape;
    builder_t g;
    const size_t scores = shape.scores(g), threshold = g.input({1});
    shape.finish(g, g.op(Select, {g.op(GreaterEqual, {scores, threshold}), scores, g.input({1})}));
    expect_one_kernel(g,
                      {.prepare = [&](const runner_t &runner) { runner.set(threshold, {-100}); }});
}

TEST(Attention, SoftCap) {
    const heads_t shape;
    builder_t g;
    const size_t capped = g.op(
        Multiply, {g.op(Tanh, {g.op(Multiply, {shape.scores(g), g.input({1})})}), g.input({1})});
    shape.finish(g, causal(g, capped, g.input({1})));
    expect_one_kernel(g);
}

TEST(Attention, MaskedRowsAndNansFollowTheMode) {
    for (const char *mode : {"none", "inf_as_zero"})
        for (const heads_t &shape : {heads_t{1, 1, 4, 2000}, {1, 2, 20, 600}}) {
            builder_t g;
            const size_t scores = shape.scores(g), mask = g.input({shape.queries, 1});
            const size_t probabilities = g.softmax(g.op(Add, {scores, mask}), mode);
            g.statistic();
            g.op(MatMul, {probabilities, shape.values(g)});
            expect_one_kernel(g, {.prepare = [&](const runner_t &runner) {
                                  runner.set(mask, {0, -HUGE_VAL, 1});
                                  reinterpret_cast<float *>(runner.storage(0).data())[2 * 16] = NAN;
                              }});
        }
}

TEST(Attention, ScoresThatKeepRisingOrSpanTheWholeRange) {
    const heads_t shape{1, 1, 15, 1500};
    std::vector<double> ramp(1500);
    for (const double step : {0.03125, 1e30}) {
        std::ranges::generate(ramp, [&, next = -750]() mutable { return step * next++; });
        builder_t g;
        const size_t mask = g.input({1500});
        shape.finish(g, g.op(Add, {shape.scores(g), mask}));
        expect_one_kernel(g, {.prepare = [&](const runner_t &runner) { runner.set(mask, ramp); }});
    }
}

TEST(Attention, MultiQueryAndGroupedQueryInRankFive) {
    for (const int64_t queries : {1, 17}) {
        builder_t multi;
        multi.op(MatMul, {multi.softmax(scores_of(multi, multi.input({2, 4, queries, 16}),
                                                  multi.input({2, 1, 50, 16}))),
                          multi.input({2, 1, 50, 24})});
        expect_one_kernel(multi);

        builder_t g;
        const size_t scores =
            scores_of(g, g.input({2, 2, 3, queries, 16}), g.input({2, 2, 1, 50, 16}));
        g.op(MatMul,
             {g.softmax(causal(g, scores, g.input({1}), 3, 4)), g.input({2, 2, 1, 50, 16})});
        expect_one_kernel(g);
    }
}

TEST(Attention, GroupedQueryInRankFour) {
    builder_t g;
    const auto shared = [&] { return g.reshape(g.input({2, 2, 33, 16}), {2, 2, 1, 33, 16}); };
    const size_t scores =
        scores_of(g, g.reshape(g.input({2, 6, 9, 16}), {2, 2, 3, 9, 16}), shared());
    const size_t masked = g.op(Add, {g.op(Divide, {scores, g.input({1})}),
                                     g.reshape(g.input({2, 1, 9, 33}), {2, 1, 1, 9, 33})});
    g.reshape(g.op(MatMul, {g.softmax(masked), shared()}), {2, 6, 9, 16});
    expect_one_kernel(g);
}

TEST(Attention, StackedInputsHeadTransposesAndTheTailCostNoCopy) {
    builder_t g;
    // Each is a third of [2, 20, 3 * 48].
    const auto heads = [&] {
        return g.transpose(g.reshape(g.input({2, 20, 48}, {2880, 144, 1}), {2, 20, 4, 12}),
                           {0, 2, 1, 3});
    };
    const size_t queries = heads(), keys = g.transpose(heads(), {0, 1, 3, 2});
    const size_t context = g.op(MatMul, {g.softmax(g.op(MatMul, {queries, keys})), heads()});
    g.reshape(g.transpose(context, {0, 2, 1, 3}), {2, 20, 48});
    expect_one_kernel(g);
}

TEST(Attention, AnyStridesOfQueriesKeysAndValues) {
    for (const int64_t queries : {3, 20})
        for (const shape_t &strides : {shape_t{2000, 18, 1}, {2000, 1, 50}, {2000, 40, 2}}) {
            builder_t g;
            const size_t scores =
                scores_of(g, g.input({2, queries, 18}, strides), g.input({2, 41, 18}, strides));
            g.declare(g.op(MatMul, {g.softmax(scores), g.input({2, 41, 18}, strides)}),
                      {2, queries, 18}, strides);
            expect_one_kernel(g);
        }
}

TEST(Attention, JaxFormWithTheProbabilitiesAsSecondOperand) {
    const heads_t shape;
    builder_t g;
    const size_t flipped = g.op(Reorder, {g.transpose(g.softmax(shape.scores(g)), {0, 1, 3, 2})});
    g.transpose(g.op(MatMul, {g.input({2, 3, 24, 45}), flipped}), {0, 3, 1, 2});
    expect_one_kernel(g);
}

TEST(Attention, JaxFormWithTheHeadsFoldedIntoColumns) {
    // Scores are [batch, keys, heads * queries]. Turned back one way the second MatMul sums over
    // the keys. Turned back the other it does not, and is no attention.
    for (const bool sums_over_keys : {true, false}) {
        builder_t g;
        const size_t folded = g.op(MatMul, {g.input({2, 20, 16}), g.input({2, 16, 60})});
        const size_t scores = g.transpose(g.reshape(folded, {2, 20, 3, 20}), {0, 2, 3, 1});
        const size_t probabilities = g.softmax(g.op(Add, {scores, g.input({2, 3, 20, 20})}));
        const size_t back =
            g.transpose(probabilities, sums_over_keys ? shape_t{0, 3, 1, 2} : shape_t{0, 2, 1, 3});
        g.op(MatMul, {g.input({2, 16, 20}), g.reshape(back, {2, 20, 60})});
        EXPECT_EQ(kernels_of(g) == "attention", sums_over_keys);
        expect_right_every_way(g);
    }
}

TEST(Attention, NearMissesSayWhyAndStillRun) {
    const heads_t shape;
    builder_t shared;
    const size_t probabilities = shared.softmax(shape.scores(shared));
    shared.op(End, {probabilities});
    shared.op(MatMul, {probabilities, shape.values(shared)});
    EXPECT_THAT(
        log_of(shared),
        testing::ContainsRegex("pattern attention at .* refuses SoftMax .* also needed outside"));
    expect_right_every_way(shared);

    builder_t enlarged;
    const size_t scores = scores_of(enlarged, enlarged.input({19, 16}), enlarged.input({45, 16}));
    shape.finish(enlarged, enlarged.op(Add, {scores, enlarged.input({2, 3, 19, 45})}));
    EXPECT_THAT(log_of(enlarged), HasSubstr("a mask would enlarge the scores"));
    expect_right_every_way(enlarged);
}

TEST(Attention, KeysAreSplitAmongMoreThreadsThanGroups) {
    for (const int count : {3, 8}) {
        const scoped_threads_t scoped(count);
        for (const heads_t &shape : {heads_t{1, 2, 2, 3000, 32, 32}, {1, 1, 30, 3000}}) {
            builder_t g;
            const size_t probabilities = g.softmax(causal(g, shape.scores(g), g.input({1})));
            g.statistic();
            g.op(MatMul, {probabilities, shape.values(g)});
            shape.finish(g, shape.scores(g));
            runner_t runner(g.file(), {.guarded = true, .own_scratchpad = true});
            expect_right(g.file(), runner);
        }
    }
}

TEST(Attention, ScratchDoesNotGrowWithTheLength) {
    const scoped_threads_t two(2);
    const auto scratch_per_thread = [](int64_t length) {
        const heads_t shape{1, 8, length, length, 40, 40};
        builder_t g;
        shape.finish(g, g.op(Multiply, {shape.scores(g), g.input({1})}));
        const api::partition partition = harness::to_api(g.file()).get_partitions().at(0);
        const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
        const auto compiled =
            partition.compile(partition.get_input_ports(), partition.get_output_ports(), engine);
        return compiled.get_scratchpad_logical_tensor().get_mem_size() / 2;
    };
    EXPECT_LT(scratch_per_thread(4096), 512 << 10);
    EXPECT_LT(scratch_per_thread(40'960), 512 << 10);
}

} // namespace
} // namespace graft::test
