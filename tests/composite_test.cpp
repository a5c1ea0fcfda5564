// The ops that run as several kernels when stock is not at hand.
#include "base/failure.hpp"
#include "graph/names.hpp"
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

TEST(OtherAxes, ColumnsAreReducedWhereTheyLie) {
    struct layout_t {
        shape_t shape, strides, axes;
    };
    const layout_t layouts[] = {
        {{700, 37}, {40, 1}, {0}},            // In parts.
        {{3, 5, 2500}, {}, {1}},              // In several strips.
        {{6000, 3}, {}, {0}},                 // Short rows are joined,
        {{6007, 3}, {}, {0}},                 // unless their number is prime.
        {{1500, 5}, {}, {1}},                 // Along a short axis.
        {{600, 3, 2}, {}, {1}},               // Tiny matrices.
        {{9, 20, 33}, {1000, 40, 1}, {0, 1}}, // Rows that are unevenly spaced.
        {{40, 50}, {1, 40}, {-1}},            // The last axis, but strided.
        {{11, 30, 70}, {}, {0, 2}},           // In two stages.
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
        const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
        EXPECT_THAT(kernels_of(g), HasSubstr("column_reduction"));
    }
}

TEST(OtherAxes, ColumnsHoldAtExtremeValues) {
    builder_t g;
    const size_t x = g.input({9, 67});
    for (const kind_t kind : {ReduceMean, ReduceMax, ReduceMin, ReduceL2, ReduceProd})
        g.op(kind, {x}, {{attr_t::axes, shape_t{0}}});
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
        g.op(SoftMax, {g.input({9000, 9})}, {{attr_t::axis, axis}});
        expect_right_every_way(g);
    }
}

TEST(OtherAxes, ShortSoftmaxesHoldAtExtremeValues) {
    builder_t g;
    const size_t x = g.input({3, 301});
    g.op(SoftMax, {x}, {{attr_t::axis, int64_t{0}}});
    g.op(SoftMax, {x}, {{attr_t::axis, int64_t{0}}, {attr_t::mode, "inf_as_zero"s}});
    for (const std::vector<double> &values : {extreme_values(), {-INFINITY}, {-INFINITY, 80, 1}})
        expect_right_every_way(g, {[&](const runner_t &own) { own.set(x, values); }});
}

TEST(GroupNorm, HoldsInBothFormatsWithStatisticsAndAnEpilogue) {
    for (const int64_t groups : {1, 3, 18}) {
        for (const data_type_t type : {dnnl_f32, dnnl_bf16}) {
            SCOPED_TRACE(text(groups, " groups of ", name_of(type)));
            builder_t g;
            const size_t gamma = g.input({18});
            const size_t beta = g.input({18});
            g.op(GroupNorm, {g.typed(type, {2, 18, 5, 7}), gamma, beta},
                 {{attr_t::groups, groups}, {attr_t::data_format, "NCX"s}});
            g.statistic();
            g.statistic();
            const attributes_t plain = {{attr_t::groups, groups}, {attr_t::keep_stats, false}};
            const size_t y = g.op(GroupNorm, {g.typed(type, {3, 37, 18}), gamma, beta}, plain);
            g.op(Multiply, {y, g.op(Sigmoid, {y})});
            expect_right_every_way(g);
        }
    }
}

TEST(GroupNorm, HoldsFarFromZero) {
    builder_t g;
    const size_t x = g.input({1, 40, 6}, {480, 12, 2});
    g.op(GroupNorm, {x},
         {{attr_t::groups, int64_t{2}}, {attr_t::keep_stats, false}, {attr_t::use_affine, false}});
    const auto prepare = [&](const runner_t &runner) { runner.set(x, {101, 97, 103, 99.5, 98}); };
    expect_right_every_way(g, {prepare});
}

TEST(Interpolate, EachModeGrowsAndShrinks) {
    for (const std::string &mode : {"nearest"s, "bilinear"s}) {
        for (const std::string &corners : {"half_pixel"s, "align_corners"s}) {
            SCOPED_TRACE(text(mode, ' ', corners));
            builder_t g;
            for (const shape_t &sizes : {shape_t{10, 14}, {3, 17}, {5, 1}, {5, 7}}) {
                attributes_t attributes = {{attr_t::mode, mode},
                                           {attr_t::coordinate_transformation_mode, corners},
                                           {attr_t::sizes, sizes}};
                g.op(Interpolate, {g.input({2, 5, 7, 19})}, attributes);
                attributes[attr_t::data_format] = "NCX"s;
                g.op(Interpolate, {g.input({2, 3, 5, 7}, {250, 80, 15, 2}, dnnl_f16)}, attributes);
            }
            g.halve(g.input({2, 9, 4}));
            expect_right_every_way(g);
        }
    }
}

TEST(ConvTranspose, EachGeometryHolds) {
    struct case_t {
        shape_t source;
        shape_t weights;
        int64_t stride;
        int64_t padding;
        int64_t dilation;
        int64_t extra;
        int64_t groups;
    };
    const case_t cases[] = {{{2, 9, 5, 6}, {9, 19, 4, 4}, 2, 1, 1, 0, 1},
                            {{1, 6, 7, 3}, {6, 5, 3, 2}, 3, 2, 2, 1, 2},
                            {{1, 8, 33}, {8, 1, 16}, 8, 4, 1, 0, 8},
                            {{2, 3, 1, 2, 3}, {3, 4, 2, 1, 2}, 3, 0, 1, 2, 1}};
    for (const auto &[source, weights, stride, padding, dilation, extra, groups] : cases) {
        SCOPED_TRACE(testing::PrintToString(weights));
        const size_t axes = source.size() - 2;
        attributes_t attributes = {{attr_t::strides, shape_t(axes, stride)},
                                   {attr_t::pads_begin, shape_t(axes, padding)},
                                   {attr_t::pads_end, shape_t(axes, padding / 2)},
                                   {attr_t::dilations, shape_t(axes, dilation)},
                                   {attr_t::output_padding, shape_t(axes, extra)},
                                   {attr_t::groups, groups},
                                   {attr_t::data_format, "NCX"s},
                                   {attr_t::weights_format, "IOX"s}};
        builder_t g;
        g.op(ConvTranspose, {g.input(source), g.constant(weights), g.input({weights[1] * groups})},
             attributes);
        shape_t channels_last = source;
        std::rotate(channels_last.begin() + 1, channels_last.begin() + 2, channels_last.end());
        attributes[attr_t::data_format] = "NXC"s;
        attributes[attr_t::weights_format] = "XOI"s;
        g.op(ConvTranspose,
             {g.typed(dnnl_bf16, channels_last),
              g.typed(dnnl_bf16, {weights.rbegin(), weights.rend()})},
             attributes);
        expect_right_every_way(g);
    }
}

TEST(ConvTranspose, SumsOfCodesDoNotSaturateBesideStock) {
    builder_t g;
    const size_t source = g.per_tensor(Dequantize, g.typed(dnnl_u8, {1, 5, 16}), dnnl_f32, 1);
    const size_t weights = g.per_tensor(Dequantize, g.typed(dnnl_s8, {2, 8, 16}), dnnl_f32, 1);
    g.op(ConvTranspose, {source, weights},
         {{attr_t::strides, shape_t{2}},
          {attr_t::pads_begin, shape_t{0}},
          {attr_t::pads_end, shape_t{0}},
          {attr_t::dilations, shape_t{1}}});
    runner_t runner(g.file());
    expect_right(g.file(), runner);
}

TEST(Composites, ShapesThatDoNotFitAreNamed) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    const auto cause_for = [](kind_t kind, const std::vector<shape_t> &shapes,
                              const attributes_t &attributes) -> std::string {
        builder_t g;
        std::vector<size_t> inputs;
        inputs.reserve(shapes.size());
        for (const shape_t &shape : shapes)
            inputs.push_back(g.input(shape));
        g.op(kind, inputs, attributes);
        EXPECT_EQ(status_of([&] { runner_t(g.file()).compile(); }), dnnl_invalid_shape);
        return graft_last_error();
    };
    EXPECT_THAT(cause_for(GroupNorm, {{2, 5, 6}},
                          {{attr_t::groups, int64_t{4}},
                           {attr_t::keep_stats, false},
                           {attr_t::use_affine, false}}),
                HasSubstr("6 channels do not make 4 equal groups"));
    EXPECT_THAT(cause_for(Interpolate, {{2, 5, 6}},
                          {{attr_t::mode, "nearest"s}, {attr_t::sizes, shape_t{0}}}),
                HasSubstr("cannot resize an axis of 5 to 0"));
    EXPECT_THAT(cause_for(ConvTranspose, {{1, 5, 6}, {3, 4, 7}},
                          {{attr_t::strides, shape_t{1}},
                           {attr_t::pads_begin, shape_t{0}},
                           {attr_t::pads_end, shape_t{0}},
                           {attr_t::dilations, shape_t{1}}}),
                HasSubstr("do not fit 6 input channels"));
}

} // namespace
} // namespace graft::test
