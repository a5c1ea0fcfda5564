// bf16 and f16.
#include "graft/graft.hpp"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

class Half : public testing::TestWithParam<data_type_t> {};

INSTANTIATE_TEST_SUITE_P(Types, Half, testing::Values(dnnl_bf16, dnnl_f16),
                         [](const auto &named) { return std::string(name_of(named.param)); });

TEST_P(Half, CastsRoundToNearestEvenAndKeepInfinityAndNan) {
    std::vector<double> values = extreme_values();
    for (int step = 0; step < 64; ++step)
        values.insert(values.end(),
                      {1 + step * 0x1p-9, 1 + step * 0x1p-12, 65500.0 + step, step * 0x1p-26});
    builder_t g;
    const size_t x = g.input({std::ssize(values)}), narrowed = g.op(TypeCast, {x}, {}, GetParam());
    g.op(End, {narrowed});
    g.op(TypeCast, {narrowed}, {}, dnnl_f32);
    expect_right_every_way(g, {[&](const runner_t &runner) { runner.set(x, values); }, 1e-30, 0});
}

TEST_P(Half, MatMulOnEveryRouteAccumulatesInF32) {
    for (const int64_t rows : {1, 5, 30})
        for (const shape_t &strides : {shape_t{75, 1}, {1, 601}, {160, 2}}) {
            builder_t g;
            // With a result in f32, the tolerance is that of f32.
            g.op(MatMul,
                 {g.typed(GetParam(), {rows, 600}), g.constant({600, 75}, strides, GetParam()),
                  g.typed(GetParam(), {75})},
                 {}, dnnl_f32);
            expect_right_every_way(g);
        }
}

TEST_P(Half, ManyRowsWidenEachBlockOfPackedWeightsOnce) {
    builder_t g;
    g.op(MatMul, {g.typed(GetParam(), {101, 1024}), g.constant({1024, 110}, {}, GetParam())}, {},
         dnnl_f32);
    expect_right_every_way(g);
}

TEST_P(Half, CachedWeightsStayHalfWidth) {
    builder_t g;
    g.linear(g.typed(GetParam(), {2, 64}), 64, 64);
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    api::set_constant_tensor_cache(1);
    runner_t runner(g.file());
    runner.run();
    EXPECT_EQ(constant_cache_statistics().bytes, 64 * 64 * 2);
    api::set_constant_tensor_cache(0);
}

TEST_P(Half, GatedMlpAttentionRowsAndViews) {
    for (const int64_t rows : {1, 20}) {
        builder_t g;
        const auto tensor = [&](const shape_t &shape) { return g.typed(GetParam(), shape); };
        g.gated_mlp(tensor({rows, 40}), 40, 72);
        const size_t scores = g.op(MatMul, {tensor({2, 3, rows, 36}), tensor({2, 1, 70, 36})},
                                   {{attr_t::transpose_b, true}}, dnnl_f32);
        g.op(MatMul, {g.softmax(g.op(Divide, {scores, tensor({1})}), "none", GetParam()),
                      tensor({2, 1, 70, 36})});
        g.op(RMSNorm, {g.op(Add, {tensor({rows, 45}), g.input({45})})});
        g.transpose(tensor({rows, 37}), {1, 0});
        expect_right_every_way(g);
    }
}

} // namespace
} // namespace graft::test
