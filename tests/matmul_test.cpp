#include "base/failure.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

size_t matmul(builder_t &g, const std::vector<size_t> &inputs, bool transpose_a = false,
              bool transpose_b = false) {
    return g.op(MatMul, inputs,
                {{attr_t::transpose_a, transpose_a}, {attr_t::transpose_b, transpose_b}});
}

TEST(MatMul, EveryRouteAtRaggedSizes) {
    for (const int64_t m : {1, 2, 3, 4, 5, 7, 12, 13, 37})
        for (const auto &[k, n] :
             {std::pair<int64_t, int64_t>{1, 1}, {3, 7}, {16, 16}, {33, 9}, {100, 71}, {131, 3}})
            for (const bool transposed : {false, true}) {
                SCOPED_TRACE(text(m, 'x', k, 'x', n, transposed ? " transposed" : ""));
                builder_t g;
                matmul(g,
                       {g.input({m, k}), g.constant(transposed ? shape_t{n, k} : shape_t{k, n}),
                        g.constant({n})},
                       false, transposed);
                expect_right_every_way(g);
            }
}

TEST(MatMul, SeveralBlocksInEveryDirection) {
    for (const auto &[m, k, n] : {std::array<int64_t, 3>{1, 1100, 300},
                                  {2, 9, 9000},
                                  {8, 1029, 133},
                                  {20, 1024, 270},
                                  {400, 40, 70},
                                  {25, 1600, 3},
                                  {800, 16, 16}})
        for (const bool transposed : {false, true}) {
            SCOPED_TRACE(text(m, 'x', k, 'x', n, transposed ? " transposed" : ""));
            builder_t g;
            matmul(g, {g.input({m, k}), g.constant(transposed ? shape_t{n, k} : shape_t{k, n})},
                   false, transposed);
            expect_right_every_way(g);
        }
}

TEST(MatMul, ABiasAResidualAndAClampOnEveryRoute) {
    for (const auto &[m, k, n] :
         {std::array<int64_t, 3>{3, 200, 150}, {5, 700, 21}, {29, 3, 1100}, {26, 1300, 70}})
        for (const bool transposed : {false, true}) {
            SCOPED_TRACE(text(m, 'x', k, 'x', n, transposed ? " transposed" : ""));
            builder_t g;
            const size_t weights = g.constant(transposed ? shape_t{n, k} : shape_t{k, n});
            const size_t y = matmul(g, {g.input({2, m, k}), weights}, false, transposed);
            const size_t biased = g.op(Add, {y, g.constant({n}, {2})});
            const size_t residual = g.input({2, m, n}, {m * (n + 3), n + 3, 1});
            g.op(Clamp, {g.op(Add, {residual, biased})},
                 {{attr_t::min, -0.5F}, {attr_t::max, 1.0F}});
            expect_right_every_way(g);
        }
}

TEST(MatMul, ADeepTransposedSourceIsReadWhereItLies) {
    builder_t g;
    g.op(ReLU, {matmul(g, {g.input({300, 101}), g.input({300, 37}), g.constant({37})}, true)});
    EXPECT_EQ(kernels_of(g), "copy,matmul");
    expect_right_every_way(g);
}

TEST(MatMul, ARelaxedModeRoundsASourceOfAnyDepthAndLayout) {
    builder_t g;
    g.settings.fpmath = dnnl_fpmath_mode_bf16;
    for (const int64_t k : {1, 2, 16, 17, 33, 64})
        for (const shape_t &strides : {shape_t{}, {1, 2, 70}, {3000, 130, 2}})
            matmul(g, {g.input({2, 21, k}, strides), g.constant({k, 40})});
    expect_right_every_way(g);
}

TEST(MatMul, ARelaxedModeLeavesAnOuterProductInF32) {
    builder_t g;
    g.settings.fpmath = dnnl_fpmath_mode_any;
    matmul(g, {g.input({32, 1}), g.input({1, 300})});
    expect_right_every_way(g, {.pointwise = 1e-7});
}

TEST(MatMul, OddStrides) {
    for (const int64_t m : {2, 21})
        for (const shape_t &source : {shape_t{45, 1}, {1, 23}, {130, 3}, {0, 1}})
            for (const shape_t &weights : {shape_t{37, 1}, {1, 41}, {71, 2}, {1, 0}})
                for (const shape_t &result : {shape_t{39, 1}, {1, 22}, {108, 3}}) {
                    builder_t g;
                    g.declare(matmul(g, {g.input({m, 40}, source), g.constant({40, 35}, weights),
                                         g.input({35}, {2})}),
                              {m, 35}, result);
                    expect_right_every_way(g);
                }
}

TEST(MatMul, BatchesBroadcastBothWays) {
    const std::vector<std::pair<shape_t, shape_t>> cases = {{{2, 3, 5, 20}, {20, 18}},
                                                            {{2, 3, 5, 20}, {2, 3, 20, 18}},
                                                            {{2, 1, 5, 20}, {3, 20, 18}},
                                                            {{5, 20}, {4, 20, 18}},
                                                            {{2, 3, 1, 20}, {2, 1, 20, 18}},
                                                            {{3, 1, 20}, {3, 20, 18}},
                                                            {{20}, {20, 18}},
                                                            {{20}, {2, 20, 18}},
                                                            {{2, 5, 20}, {20}},
                                                            {{20}, {20}}};
    for (const auto &[source, weights] : cases) {
        builder_t g;
        g.op(Tanh, {matmul(g, {g.input(source), g.constant(weights)})});
        expect_right_every_way(g);
    }
}

TEST(MatMul, TransposedSourceAndPaddedBatches) {
    builder_t g;
    matmul(g, {g.input({3, 20, 9}), g.input({3, 17, 20}, {500, 21, 1})}, true, true);
    matmul(g, {g.input({3, 4, 20}, {100, 20, 1}), g.constant({20, 17})});
    expect_right_every_way(g);
}

TEST(MatMul, AFewColumnsRunTransposed) {
    for (const int64_t cols : {1, 3, 4, 11}) {
        for (const int64_t depth : {2, 45, 700}) {
            SCOPED_TRACE(text(cols, " columns, depth ", depth));
            builder_t g;
            const size_t sum =
                matmul(g, {g.input({133, depth}), g.constant({depth, cols}), g.input({cols})});
            g.op(Add, {g.op(Tanh, {sum}), g.input({133, cols})});
            matmul(g, {g.input({2, depth, 70}, {80 * depth, 75, 1}), g.input({depth, cols})}, true);
            matmul(g, {g.typed(dnnl_bf16, {50, depth}), g.typed(dnnl_bf16, {3, cols, depth})},
                   false, true);
            g.op(MatMul, {g.input({2, 37, depth}), g.input({depth})});
            expect_right_every_way(g);
        }
    }
}

TEST(MatMul, ALongDepthWithFewRowsAndColumns) {
    for (const int64_t rows : {1, 3, 14}) {
        builder_t g;
        matmul(g, {g.input({rows, 5003}), g.input({5003, 2})});
        matmul(g, {g.input({rows, 5003}), g.input({5003, 83})});
        matmul(g, {g.input({5003, rows}), g.constant({3, 5003})}, true, true);
        expect_right_every_way(g);
    }
}

TEST(MatMul, AShallowProductTakesWideTiles) {
    builder_t g;
    matmul(g, {g.input({301, 5}), g.constant({5, 601}), g.input({601})});
    matmul(g, {g.input({1001, 32}), g.input({32, 21})});
    expect_right_every_way(g);
}

TEST(MatMul, ManyTinyProductsShareATask) {
    for (const auto &[rows, depth, cols] : {std::array<int64_t, 3>{1, 3, 1},
                                            {3, 3, 3},
                                            {5, 7, 17},
                                            {2, 64, 4},
                                            {3, 21, 2},
                                            {1, 9, 5},
                                            {6, 5, 1},
                                            {9, 11, 59}}) {
        SCOPED_TRACE(text(rows, 'x', depth, 'x', cols));
        builder_t g;
        const size_t product =
            matmul(g, {g.input({7, 50, rows, depth}), g.input({50, depth, cols})});
        g.op(Multiply, {product, g.input({50, 1, cols})});
        EXPECT_EQ(kernels_of(g), "small_matmuls");
        matmul(g, {g.input({300, depth, rows}), g.input({300, cols, depth}, {2000, 70, 1})}, true,
               true);
        matmul(g, {g.input({19, rows, depth}), g.input({19, cols, depth})}, false, true);
        matmul(g, {g.input({17, rows, depth}), g.input({17, depth, cols}, {9000, 130, 2})});
        matmul(g, {g.typed(dnnl_bf16, {rows, depth}), g.typed(dnnl_bf16, {33, depth, cols})});
        expect_right_every_way(g);
    }
}

TEST(MatMul, BiasOfAnyBroadcast) {
    for (const shape_t &bias : {shape_t{}, {1}, {19}, {7, 1}, {7, 19}, {3, 1, 19}, {3, 7, 19}}) {
        builder_t g;
        matmul(g, {g.input({3, 7, 10}), g.constant({10, 19}), g.input(bias)});
        expect_right_every_way(g);
    }
}

TEST(MatMul, InfinityAndNanStayInTheirRowsAndColumns) {
    for (const int64_t m : {3, 15})
        for (const bool transposed : {false, true}) {
            builder_t g;
            const size_t x = g.input({m, 27}), w = g.constant({27, 27});
            matmul(g, {x, w}, false, transposed);
            expect_right_every_way(g, {.prepare = [&](const runner_t &runner) {
                                       reinterpret_cast<float *>(runner.storage(x).data())[27] =
                                           NAN;
                                       reinterpret_cast<float *>(runner.storage(w).data())[54] =
                                           INFINITY;
                                   }});
        }
}

TEST(MatMul, AnyNumberOfThreadsGivesTheSameBits) {
    builder_t g;
    const size_t y = g.gated_mlp(g.input({50, 200}), 200, 330);
    std::vector<double> first;
    for (const int count : {1, 2, 3, 7}) {
        const scoped_threads_t scoped(count);
        runner_t runner(g.file(), {.guarded = true, .own_scratchpad = true});
        expect_right(g.file(), runner);
        if (first.empty()) first = runner.storage(y).read().values;
        EXPECT_EQ(runner.storage(y).read().values, first);
    }
}

TEST(Epilogue, TakesAChainWithValuesUsedTwiceAndBroadcastOperands) {
    builder_t g;
    size_t y = g.op(Add, {g.input({2, 1, 70}), g.linear(g.input({2, 19, 30}), 30, 70)});
    y = g.op(Multiply, {g.op(Sigmoid, {y}), y});
    y = g.op(Subtract, {g.input({19, 1}), g.op(Divide, {y, g.host_scalar()})});
    y = g.op(Select, {g.typed(dnnl_boolean, {19, 70}), y, g.input({2, 19, 70}, {1, 2, 38})});
    g.op(GELU, {y});
    EXPECT_EQ(kernels_of(g), "matmul");
    expect_right_every_way(g);
}

TEST(Epilogue, LeavesAnOpThatEnlargesTheResultToAKernelOfItsOwn) {
    builder_t g;
    g.op(Add, {g.op(ReLU, {g.linear(g.input({5, 30}), 30, 20)}), g.input({3, 5, 20})});
    EXPECT_EQ(kernels_of(g), "matmul,rows");
    EXPECT_THAT(log_of(g), HasSubstr("an operand would enlarge the result"));
    expect_right_every_way(g);
}

TEST(Epilogue, OffersTheResidualInPlaceUnlessItIsTheSource) {
    for (const bool is_source : {false, true}) {
        builder_t g;
        const size_t x = g.input({40, 80}), residual = is_source ? x : g.input({40, 80});
        const size_t y = g.op(Add, {g.linear(x, 80, 80), residual});
        runner_t runner(g.file(), {.in_place = true});
        expect_right(g.file(), runner);
        EXPECT_EQ(runner.aliased(), (is_source ? std::vector<std::pair<size_t, size_t>>{}
                                               : std::vector{std::pair(residual, y)}));
    }
}

TEST(GatedMlp, RunsGateAndUpTogether) {
    for (const int64_t rows : {1, 5, 30}) {
        builder_t g;
        g.gated_mlp(g.input({rows, 50}), 50, 135);
        EXPECT_EQ(kernels_of(g), "gated_matmul,matmul");
        expect_right_every_way(g);
    }
}

TEST(GatedMlp, TakesAnyCombinationInEitherOrder) {
    for (const kind_t combine : {Multiply, Add, Subtract, Maximum})
        for (const bool swapped : {false, true}) {
            builder_t g;
            const size_t x = g.input({2, 6, 24});
            // As in a buffer that holds both weights side by side.
            const size_t gate =
                g.op(GELU, {matmul(g, {x, g.constant({24, 40}, {80, 1}), g.constant({40})})});
            const size_t up = matmul(g, {x, g.constant({24, 40}, {80, 1})});
            g.op(Add,
                 {g.linear(g.op(combine, {swapped ? up : gate, swapped ? gate : up}), 40, 24), x});
            EXPECT_EQ(kernels_of(g), "gated_matmul,matmul");
            expect_right_every_way(g);
        }
}

TEST(GatedMlp, FallsBackToSeparateProductsOfDifferentShapes) {
    builder_t g;
    const size_t x = g.input({6, 24});
    g.linear(g.op(Multiply, {g.op(Sigmoid, {g.linear(x, 24, 1)}), g.linear(x, 24, 40)}), 40, 24);
    EXPECT_THAT(log_of(g), HasSubstr("the products differ in shape"));
    expect_right_every_way(g);
}

TEST(Sequence, ReusesScratchOfTensorsThatAreDead) {
    // No strides express a reshape of a transpose, so each link needs a temporary.
    const auto scratch_for = [](int links) {
        builder_t g;
        size_t x = g.input({64, 1024});
        for (int link = 0; link < links; ++link)
            x = g.reshape(g.transpose(x, {1, 0}), {64, 1024});
        expect_right_every_way(g);
        runner_t runner(g.file());
        runner.compile();
        EXPECT_EQ(runner.partitions().size(), 1);
        return runner.compiled(0).get_scratchpad_logical_tensor().get_mem_size();
    };
    constexpr size_t tensor_bytes = size_t{64} * 1024 * 4;
    EXPECT_GT(scratch_for(9), tensor_bytes);
    EXPECT_LT(scratch_for(9), 2 * tensor_bytes + tensor_bytes / 2);
}

} // namespace
} // namespace graft::test
