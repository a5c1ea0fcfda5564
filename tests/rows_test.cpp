#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

constexpr std::array row_kinds = {ReduceSum, ReduceMean, ReduceL1,   ReduceL2,  ReduceMax,
                                  ReduceMin, SoftMax,    LogSoftmax, LayerNorm, RMSNorm};

/// With every optional input and output that it has.
size_t row_op(builder_t &g, kind_t kind, size_t x, int64_t cols) {
    if (kind == RMSNorm) return g.op(kind, {x, g.constant({cols})});
    if (kind == LogSoftmax) return g.op(kind, {x});
    if (kind != SoftMax && kind != LayerNorm) return g.reduce(kind, x);
    const size_t y =
        kind == SoftMax ? g.softmax(x) : g.op(kind, {x, g.constant({cols}), g.constant({cols})});
    g.statistic();
    if (kind == LayerNorm) g.statistic();
    return y;
}

TEST(Rows, EveryOpAtRaggedLengthsAndOddStrides) {
    for (const kind_t kind : row_kinds) {
        SCOPED_TRACE(name_of(kind));
        builder_t g;
        for (const int64_t cols : {1, 7, 8, 33, 100, 1025, 9000})
            row_op(g, kind, g.input({5, cols}), cols);
        for (const shape_t &strides : {shape_t{500, 45, 1}, {1, 2, 20}, {900, 90, 2}, {0, 1, 0}})
            row_op(g, kind, g.input({2, 9, 41}, strides), 41);
        expect_right_every_way(g);
    }
}

TEST(Rows, ShortRowsAreJoinedWhateverIsBroadcast) {
    for (const int64_t cols : {2, 3, 9, 15}) {
        builder_t g;
        const size_t shifted = g.op(Add, {g.input({2, 700, cols}), g.input({cols})});
        const size_t scaled = g.op(Divide, {shifted, g.input({700, 1})});
        g.op(Multiply, {scaled, g.input({2, 700, cols}, {20000, 2, 1400})});
        g.op(Add, {g.input({2, 90, cols}), g.input({2, 90, cols}, {1, 2 * cols, 2})});
        g.op(Subtract, {g.input({50, cols}, {16, 1}, dnnl_bf16), g.typed(dnnl_bf16, {1})});
        expect_right_every_way(g);
    }
}

TEST(Rows, ResultsHoldAtExtremeValues) {
    constexpr double inf = HUGE_VAL;
    const std::vector<std::vector<double>> rows = {{1e6, 1e6 + 0.25, 1e6 + 1},
                                                   {1e30, 2e30, -5e30},
                                                   {3e38, 3e38, -3e38, -3e38, 1e38},
                                                   {1e-25, 3e-25, 7e-25},
                                                   {5},
                                                   {0},
                                                   {-inf},
                                                   {-inf, 1, 2},
                                                   {inf, 1, 2},
                                                   {1, 2, 3, 4, 5, 6, 7, 8, 9, NAN}};
    for (const kind_t kind : row_kinds)
        for (const std::vector<double> &values : rows) {
            SCOPED_TRACE(testing::Message()
                         << name_of(kind) << " of " << testing::PrintToString(values));
            builder_t g;
            // Four short rows take their statistics together, and the other two each their own.
            const size_t x = g.input({6, 50});
            row_op(g, kind, x, 50);
            expect_right_every_way(
                g, {.prepare = [&](const runner_t &runner) { runner.set(x, values); }});
        }
}

TEST(Rows, ProductAndNormsWithoutAffineParameters) {
    builder_t g;
    const size_t x = g.input({23, 21});
    g.reduce(ReduceProd, x);
    g.op(LayerNorm, {x},
         {{attr_t::use_affine, false}, {attr_t::keep_stats, false}, {attr_t::epsilon, 0.5F}});
    g.op(RMSNorm, {x}, {{attr_t::epsilon, 0.0F}});
    expect_right_every_way(g);
}

TEST(Rows, TheSumAndItsNormComeFromOnePass) {
    builder_t g;
    const size_t sum = g.op(Add, {g.input({300, 200}), g.input({300, 200})});
    g.op(End, {sum});
    row_op(g, LayerNorm, sum, 200);
    EXPECT_EQ(kernels_of(g), "rows");
    expect_right_every_way(g);
}

TEST(Rows, ASpelledOutLayerNormIsOneKernel) {
    builder_t g;
    const size_t x = g.input({2, 30, 70}), centered = g.op(Subtract, {x, g.reduce(ReduceMean, x)});
    const size_t variance = g.reduce(ReduceMean, g.op(Pow, {centered}, {{attr_t::beta, 2.0F}}));
    const size_t root = g.op(Sqrt, {g.op(Add, {variance, g.op(Abs, {g.constant({1})})})});
    g.op(Add,
         {g.op(Multiply, {g.op(Divide, {centered, root}), g.constant({70})}), g.constant({70})});
    EXPECT_EQ(kernels_of(g), "rows");
    expect_right_every_way(g);
}

TEST(Rows, RotaryEmbeddingIsOneKernel) {
    builder_t g;
    const auto half = [&] { return g.input({2, 3, 11, 20}, {1320, 440, 40, 1}); };
    const size_t first = half(), second = half(), cosine = g.input({11, 20}),
                 sine = g.input({11, 20});
    g.op(Concat,
         {g.op(Subtract, {g.op(Multiply, {first, cosine}), g.op(Multiply, {second, sine})}),
          g.op(Add, {g.op(Multiply, {second, cosine}), g.op(Multiply, {first, sine})})},
         {{attr_t::axis, int64_t{-1}}});
    EXPECT_EQ(kernels_of(g), "rows");
    expect_right_every_way(g);
}

TEST(Rows, ADroppedAxisShiftsWhatFollows) {
    builder_t g;
    const size_t x = g.input({9, 9, 9}),
                 sums = g.op(Tanh, {g.op(Add, {g.reduce(ReduceSum, x, false), g.input({9})})});
    EXPECT_EQ(kernels_of(g), "rows");
    // These would line up with the wrong axes in the same pass.
    g.op(Multiply, {g.op(Exp, {x}), sums});
    g.softmax(sums);
    expect_right_every_way(g);
}

TEST(Rows, SumOverAllAxesHasRankZeroAndNoOtherShape) {
    for (const shape_t &shape : {shape_t{12}, {3, 4}}) {
        builder_t g;
        const size_t y = g.op(ReduceSum, {g.input(shape)},
                              {{attr_t::axes, shape.size() == 1 ? shape_t{0} : shape_t{0, 1}}});
        runner_t runner(g.file());
        expect_right(g.file(), runner);
        EXPECT_EQ(runner.storage(y).description().ndims, 0);
        g.declare(y, {2});
        EXPECT_EQ(status_of([&] { runner_t(g.file()).compile(); }), dnnl_invalid_shape);
    }
}

TEST(Rows, ASoftmaxAlongAnotherAxisStaysWithStock) {
    builder_t g;
    g.op(SoftMax, {g.input({2, 5, 7})});
    EXPECT_THAT(log_of(g), testing::AllOf(HasSubstr("does not run along the last axis alone"),
                                          HasSubstr("backend=stock")));
    runner_t runner(g.file());
    expect_right(g.file(), runner);
}

} // namespace
} // namespace graft::test
