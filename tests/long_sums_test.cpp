// Sums of very many terms of one sign, where rounding errors do not cancel.
#include <random>

#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

void fill_from_zero_to_one(const runner_t &runner) {
    std::mt19937 random(1);
    std::uniform_real_distribution<float> uniform;
    for (const auto &[id, array] : runner.inputs()) {
        std::vector<double> values(array.values.size());
        std::ranges::generate(values, [&] { return uniform(random); });
        runner.set(id, values);
    }
}

void expect_documented_accuracy(const builder_t &g) {
    runner_t runner(g.file());
    fill_from_zero_to_one(runner);
    runner.run();
    const harness::arrays_t results = runner.results();
    for (const auto &[id, expected] : harness::evaluate(g.file().ops, runner.inputs()))
        EXPECT_LE(harness::relative_error(results.at(id), expected), 2e-5);
}

TEST(LongSums, ProductsKeepTheDocumentedAccuracyOnEveryRoute) {
    constexpr int64_t depth = 1 << 20;
    for (const auto &[rows, cols, transposed] :
         {std::tuple{16, 16, false}, {1, 4, false}, {2, 3, true}, {5, 2, true}}) {
        builder_t g;
        const size_t x = g.input({rows, depth});
        g.op(MatMul, {x, g.input(transposed ? shape_t{cols, depth} : shape_t{depth, cols})},
             {{attr_t::transpose_b, transposed}});
        expect_documented_accuracy(g);
    }
}

TEST(LongSums, WindowsKeepTheDocumentedAccuracy) {
    constexpr int64_t taps = 1 << 17;
    builder_t pool, depthwise, dense;
    pool.windowed(AvgPool, {pool.input({1, taps, 4})}, 1,
                  {{attr_t::kernel, shape_t{taps}}, {attr_t::exclude_pad, false}});
    expect_documented_accuracy(pool);
    depthwise.windowed(Convolution, {depthwise.input({1, taps, 4}), depthwise.input({taps, 1, 4})},
                       1, {{attr_t::groups, int64_t{4}}});
    expect_documented_accuracy(depthwise);
    dense.windowed(Convolution, {dense.input({1, 4, taps}), dense.input({4, taps, 3})}, 1);
    expect_documented_accuracy(dense);
}

TEST(LongSums, AReductionOfOneRowNeedsNoMoreScratchForALongerOne) {
    for (const kind_t kind : {ReduceSum, ReduceMean, ReduceMax, ReduceL2}) {
        const auto graph_for = [&](int64_t length) {
            builder_t g;
            g.reduce(kind, g.op(Tanh, {g.typed(dnnl_bf16, {1, length})}));
            return g;
        };
        const auto scratch_for = [&](int64_t length) {
            runner_t runner(graph_for(length).file());
            runner.compile();
            return runner.compiled(0).get_scratchpad_logical_tensor().get_mem_size();
        };
        EXPECT_EQ(scratch_for(1 << 22), scratch_for(1 << 20));
        EXPECT_LT(scratch_for(1 << 22), 1 << 17);
        expect_right_every_way(graph_for(20'001));
    }
    builder_t g;
    g.reduce(ReduceSum, g.input({2, 1 << 21}));
    expect_documented_accuracy(g);
}

} // namespace
} // namespace graft::test
