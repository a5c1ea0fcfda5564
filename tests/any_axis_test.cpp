// Reductions and softmaxes along other axes than the last.
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using namespace std::string_literals;

TEST(OtherAxes, ReductionsTakeAnyAxesOfAnyLayout) {
    for (const shape_t &axes : {shape_t{0}, {1}, {-1, -2}, {0, 2}, {3, 1}, {0, 1, 2, 3}}) {
        SCOPED_TRACE(testing::PrintToString(axes));
        builder_t g;
        const size_t dense = g.input({3, 19, 5, 7});
        const size_t channels_last = g.input({3, 19, 5, 7}, {700, 1, 140, 20}, dnnl_bf16);
        for (const kind_t kind :
             {ReduceSum, ReduceMean, ReduceMax, ReduceMin, ReduceL1, ReduceL2}) {
            g.op(kind, {dense}, {{attr_t::axes, axes}});
            g.op(kind, {channels_last}, {{attr_t::axes, axes}, {attr_t::keep_dims, true}});
        }
        expect_right_every_way(g, {.may_cancel = true});
    }
}

TEST(OtherAxes, AnAxisOfOneElementIsCopiedUnlessMagnitudesAreTaken) {
    for (const kind_t kind : {ReduceSum, ReduceMean, ReduceMin, ReduceL1, ReduceL2})
        for (const int64_t axis : {1, 3}) {
            builder_t g;
            g.op(kind, {g.input({5, 1, 19, 1}, {1, 200, 7, 300})}, {{attr_t::axes, shape_t{axis}}});
            EXPECT_EQ(kernels_of(g) == "copy", kind != ReduceL1 && kind != ReduceL2);
            expect_right_every_way(g);
        }
}

TEST(OtherAxes, ColumnsAreReducedWhereTheyLie) {
    struct layout_t {
        shape_t shape, strides, axes;
    };
    const layout_t layouts[] = {
        {{700, 37}, {40, 1}, {0}},              // In parts.
        {{3, 5, 2500}, {}, {1}},                // In several strips.
        {{6000, 3}, {}, {0}},                   // Short rows are joined,
        {{6007, 3}, {}, {0}},                   // unless their number is prime.
        {{1500, 5}, {}, {1}},                   // Along a short axis.
        {{600, 3, 2}, {}, {1}},                 // Tiny matrices.
        {{9, 20, 33}, {1000, 40, 1}, {0, 1}},   // Rows that are unevenly spaced.
        {{40, 50}, {1, 40}, {-1}},              // The last axis, but strided.
        {{64, 1100}, {1111, 1}, {0}},           // The most rows that need no totals,
        {{65, 70}, {}, {0}},                    // and one more.
        {{3, 90, 6, 5}, {3000, 31, 5, 1}, {2}}, // Many matrices in a tile.
        {{11, 30, 70}, {}, {0, 2}},             // In two stages.
    };
    for (const auto &[shape, strides, axes] : layouts) {
        SCOPED_TRACE(testing::PrintToString(shape));
        for (const data_type_t type : {dnnl_f32, dnnl_bf16}) {
            builder_t g;
            const size_t x = g.input(shape, strides, type);
            for (const kind_t kind : {ReduceSum, ReduceMean, ReduceMax, ReduceL1, ReduceL2})
                g.op(kind, {x}, {{attr_t::axes, axes}});
            expect_right_every_way(g, {.may_cancel = true});
        }
        builder_t g;
        g.op(ReduceMin, {g.input(shape, strides)}, {{attr_t::axes, axes}});
        EXPECT_THAT(kernels_of(g), HasSubstr("column_reduction"));
    }
}

TEST(OtherAxes, ColumnsHoldAtExtremeValues) {
    builder_t g;
    const size_t x = g.input({9, 67});
    for (const kind_t kind : {ReduceMean, ReduceMax, ReduceMin, ReduceL2, ReduceProd})
        g.op(kind, {x}, {{attr_t::axes, shape_t{0}}});
    for (const kind_t kind : {ReduceMean, ReduceMax})
        g.op(kind, {g.reshape(x, {67, 9})}, {{attr_t::axes, shape_t{0}}});
    for (const std::vector<double> &values :
         {extreme_values(), {3e38, 2e38}, {1e-30, 3e-25}, {1, -1, 2, NAN, 0.5}})
        expect_right_every_way(g, {[&](const runner_t &own) { own.set(x, values); }, true});
}

TEST(OtherAxes, SoftmaxesRunBetweenElementwiseOpsAndProducts) {
    for (const int64_t axis : {0, 1, -2}) {
        builder_t g;
        const size_t scores = g.op(MatMul, {g.input({3, 17, 8}), g.input({3, 8, 17})});
        g.op(MatMul, {g.op(SoftMax, {scores}, {{attr_t::axis, axis}}), g.input({3, 17, 4})});
        const size_t x = g.op(Tanh, {g.input({4, 33, 9}, {1, 40, 4})});
        g.op(Add, {g.op(LogSoftmax, {x}, {{attr_t::axis, axis}}), x});
        g.op(SoftMax, {g.input({30, 5, 41})}, {{attr_t::axis, axis}});
        g.op(SoftMax, {g.typed(dnnl_bf16, {40, 700, 3})}, {{attr_t::axis, axis}});
        g.op(SoftMax, {g.input({9000, 9})}, {{attr_t::axis, axis}});
        expect_right_every_way(g);
    }
}

TEST(OtherAxes, ShortSoftmaxesHoldAtExtremeValues) {
    builder_t g;
    const size_t x = g.input({3, 301});
    g.op(SoftMax, {x}, {{attr_t::axis, int64_t{0}}});
    g.op(LogSoftmax, {x}, {{attr_t::axis, int64_t{0}}});
    g.op(SoftMax, {x}, {{attr_t::axis, int64_t{0}}, {attr_t::mode, "inf_as_zero"s}});
    for (const std::vector<double> &values : {extreme_values(), {-HUGE_VAL}, {-HUGE_VAL, 80, 1}})
        expect_right_every_way(g, {[&](const runner_t &own) { own.set(x, values); }});
}

} // namespace
} // namespace graft::test
