#include "harness/reference.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

TEST(Views, ALoneTransposeInEveryOrder) {
    shape_t order = {0, 1, 2, 3};
    do {
        builder_t g;
        g.transpose(g.input({2, 37, 5, 19}), order);
        expect_right_every_way(g);
    } while (std::ranges::next_permutation(order).found);

    builder_t g;
    g.transpose(g.input({300, 211}), {});
    g.transpose(g.input({3, 4, 5}), {-1, 0, -2});
    expect_right_every_way(g);
}

TEST(Views, AReshapeFollowsLogicalOrderWhateverTheStrides) {
    for (const shape_t &from : {shape_t{35, 1}, {1, 6}, {40, 1}})
        for (const shape_t &to : {shape_t{21, 1}, {1, 10}, {50, 2}}) {
            builder_t g;
            g.declare(g.reshape(g.input({6, 35}, from), {10, -1}), {10, 21}, to);
            expect_right_every_way(g);
        }
    builder_t g;
    g.op(StaticReshape, {g.input({4, 3, 2})},
         {{attr_t::shape, shape_t{0, -1}}, {attr_t::special_zero, true}});
    g.reshape(g.input({1, 1}), {});
    expect_right_every_way(g);
}

TEST(Views, BadAttributesAreInvalidShapes) {
    const auto status_for = [](kind_t kind, const shape_t &list) {
        builder_t g;
        const size_t x = g.input({4, 6});
        kind == StaticReshape ? g.reshape(x, list) : g.transpose(x, list);
        return status_of([&] { runner_t(g.file()).compile(); });
    };
    for (const shape_t &shape :
         {shape_t{5, -1}, {-1, -1}, {25}, {int64_t{1} << 40, int64_t{1} << 40}})
        EXPECT_EQ(status_for(StaticReshape, shape), dnnl_invalid_shape);
    for (const shape_t &order : {shape_t{0, 0}, {0}, {0, 2}})
        EXPECT_EQ(status_for(StaticTranspose, order), dnnl_invalid_shape);
}

TEST(Views, NarrowElementsAreCopiedAtAnyOffset) {
    for (const data_type_t type : {dnnl_bf16, dnnl_f16}) {
        for (const int64_t first : {64, 65, 130}) {
            builder_t g;
            g.op(Concat,
                 {g.typed(type, {5, first}), g.input({5, 68}, {72, 1}, type),
                  g.typed(type, {5, 62})},
                 {{attr_t::axis, int64_t{1}}});
            expect_right_every_way(g);
        }
    }
}

TEST(Views, ShortAxesInAnyOrderAroundALongOne) {
    shape_t order = {0, 1, 2, 3};
    do {
        SCOPED_TRACE(testing::PrintToString(order));
        builder_t g;
        g.op(ReLU, {g.op(Reorder, {g.transpose(g.input({5, 301, 2, 3}), order)})});
        const size_t x = g.transpose(g.typed(dnnl_bf16, {7, 2, 3, 150}), order);
        shape_t shape;
        for (const int64_t axis : order)
            shape.push_back(shape_t{7, 2, 3, 150}[axis]);
        g.op(Add, {g.typed(dnnl_bf16, shape), x});
        expect_right_on_this_target(g);
    } while (std::ranges::next_permutation(order).found);
}

TEST(Views, ManyTinyMatricesAndLongThinOnesAreTransposed) {
    builder_t g;
    g.op(Reorder, {g.input({2, 3001, 6, 3}, {60000, 18, 1, 6})});
    g.op(Add, {g.input({3001, 4, 5}), g.input({3001, 4, 5}, {20, 1, 4})});
    for (const int64_t rows : {2, 3, 7}) {
        g.op(Add, {g.input({rows, 5003}), g.input({rows, 5003}, {1, rows})});
        g.op(Add, {g.input({5003, rows}), g.input({5003, rows}, {1, 5003})});
    }
    expect_right_every_way(g);
}

TEST(Views, ReorderChangesTheLayout) {
    builder_t g;
    g.declare(g.op(Reorder, {g.input({2, 19, 6, 7})}), {2, 19, 6, 7}, {798, 1, 133, 19});
    EXPECT_EQ(kernels_of(g), "copy");
    expect_right_every_way(g);
}

TEST(Views, ATransposeFoldsIntoTheMatMulThatReadsIt) {
    builder_t g;
    g.op(MatMul, {g.input({2, 4, 6, 5}), g.transpose(g.input({2, 3, 4, 5}), {0, 2, 3, 1})});
    EXPECT_EQ(kernels_of(g), "matmul");
    g.op(MatMul, {g.transpose(g.input({2, 3, 4, 5}), {0, 2, 3, 1}), g.constant({3, 7})});
    expect_right_every_way(g);
}

TEST(Views, TheyFoldIntoTheKernelThatWritesThem) {
    builder_t g;
    const size_t y =
        g.transpose(g.reshape(g.linear(g.input({2, 9, 24}), 24, 24), {2, 9, 4, 6}), {0, 2, 1, 3});
    EXPECT_EQ(kernels_of(g), "matmul,copy");
    expect_right_every_way(g);
    g[y].layout_type = dnnl_graph_layout_type_any;
    EXPECT_EQ(kernels_of(g), "matmul");
    expect_right_every_way(g);
}

TEST(Views, ConcatCopiesInputsAndLetsKernelsWriteTheirOwnSlices) {
    for (const int64_t axis : {0, 1, -1}) {
        builder_t g;
        shape_t odd = {3, 5, 18}, none = odd;
        odd[(axis + 3) % 3] = 7;
        none[(axis + 3) % 3] = 0;
        const size_t product = g.linear(g.input({3, 5, 8}), 8, 18);
        g.op(Concat, {g.input(odd), product, g.input(none)}, {{attr_t::axis, axis}});
        EXPECT_EQ(kernels_of(g), "matmul,copy");
        expect_right_every_way(g);
    }
}

TEST(Aliasing, LoneOpsThatTheApiLetsRunInPlaceDoSoWithoutAPair) {
    const std::vector<std::function<size_t(builder_t &, size_t)>> ops = {
        [](builder_t &g, size_t x) { return g.transpose(x, {1, 0}); },
        [](builder_t &g, size_t x) { return g.reshape(x, {150, 90}); },
        [](builder_t &g, size_t x) { return g.softmax(x); },
        [](builder_t &g, size_t x) { return g.op(GELU, {x}); },
        [](builder_t &g, size_t x) {
            return g.op(LayerNorm, {x}, {{attr_t::use_affine, false}, {attr_t::keep_stats, false}});
        }};
    for (const auto &add_op : ops) {
        builder_t g;
        const size_t x = g.input({90, 150}), y = add_op(g, x);
        runner_t runner(g.file());
        runner.compile();
        const harness::array_t expected = harness::evaluate(g.file().ops, runner.inputs()).at(y);
        const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
        dnnl::stream stream(engine);
        const api::tensor both(api::logical_tensor{g[x]}, engine, runner.storage(x).data());
        runner.compiled(0).execute(stream, {both}, {both});
        EXPECT_LT(
            harness::relative_error({expected.shape, runner.storage(x).read().values}, expected),
            2e-5);
    }
}

} // namespace
} // namespace graft::test
