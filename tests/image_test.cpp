// GroupNorm, Interpolate and ConvTranspose.
#include "base/failure.hpp"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using namespace std::string_literals;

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

TEST(GroupNorm, LongRunsAreSummedInParts) {
    const attributes_t plain = {
        {attr_t::groups, int64_t{3}}, {attr_t::keep_stats, false}, {attr_t::use_affine, false}};
    builder_t g;
    g.op(GroupNorm, {g.input({1, 5003, 6})}, plain);
    g.op(GroupNorm, {g.input({2, 5003, 3}, {16000, 1, 5003}, dnnl_f16)}, plain);
    // Channels that make no whole vectors in any row that L1 could hold.
    g.op(GroupNorm, {g.input({2, 70, 3 * 43})}, plain);
    expect_right_every_way(g);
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
            expect_right_every_way(g);
        }
    }
}

TEST(Interpolate, LinesOfAnyLengthTakeAnEpilogue) {
    struct case_t {
        shape_t source, strides, sizes;
    };
    const case_t cases[] = {
        {{2, 1500, 3}, {4500, 1, 1500}, {4001}}, // Planes, in several tiles.
        {{1, 9001, 2}, {18002, 1, 9001}, {700}},
        {{1, 3, 50, 70}, {}, {4, 77}}, // Pixels, likewise.
        {{1, 3, 40, 17}, {2400, 800, 20, 1}, {2, 9}},
        {{2, 3, 4, 5, 2}, {}, {5, 3, 11}},
        {{2, 3, 4, 21, 1}, {}, {5, 9, 30}},
    };
    for (const auto &[source, strides, sizes] : cases) {
        SCOPED_TRACE(testing::PrintToString(source));
        const std::string linear = std::array{"linear", "bilinear", "trilinear"}[sizes.size() - 1];
        builder_t g;
        for (const std::string &mode : {"nearest"s, linear}) {
            const attributes_t attributes = {{attr_t::mode, mode}, {attr_t::sizes, sizes}};
            g.op(Interpolate, {g.input(source, strides, dnnl_bf16)}, attributes);
            g.op(Interpolate, {g.input(source, strides)}, attributes);
            shape_t result = source;
            std::ranges::copy(sizes, result.begin() + 1);
            const size_t resized = g.op(Interpolate, {g.input(source, strides)}, attributes);
            g.op(ReLU, {g.op(Add, {resized, g.input(result)})});
        }
        expect_right_every_way(g, {.may_cancel = true});
    }
}

TEST(Interpolate, TheNearestElementIsNotTouchedByItsNeighbours) {
    builder_t g;
    const size_t x = g.input({1, 13, 5});
    for (const std::string &format : {"NXC"s, "NCX"s})
        g.op(Interpolate, {x},
             {{attr_t::mode, "nearest"s},
              {attr_t::sizes, shape_t{29}},
              {attr_t::data_format, format}});
    expect_right_every_way(g, {[&](const runner_t &own) { own.set(x, extreme_values()); }});
}

TEST(ImageOps, TheWayUpOfAUNetIsGraftsAndFuses) {
    builder_t g;
    const attributes_t doubling = {{attr_t::strides, shape_t{2, 2}},
                                   {attr_t::dilations, shape_t{1, 1}},
                                   {attr_t::pads_begin, shape_t{1, 1}},
                                   {attr_t::pads_end, shape_t{1, 1}}};
    size_t x = g.windowed(ConvTranspose,
                          {g.input({1, 9, 13, 24}), g.constant({4, 4, 40, 24}), g.input({40})}, 2,
                          doubling);
    x = g.op(ReLU, {g.op(Add, {x, g.input({1, 18, 26, 40})})});
    x = g.op(GroupNorm, {x, g.input({40}), g.input({40})},
             {{attr_t::groups, int64_t{8}}, {attr_t::keep_stats, false}});
    x = g.op(Interpolate, {g.op(Tanh, {x})},
             {{attr_t::mode, "bilinear"s}, {attr_t::scales, std::vector{2.0F, 2.0F}}});
    g.op(ReLU, {x});
    EXPECT_EQ(partitions_of(g), "ConvTranspose+Add+ReLU | GroupNorm+Tanh | Interpolate+ReLU");
    EXPECT_THAT(kernels_of(g), testing::AllOf(HasSubstr("transposed_convolution"),
                                              HasSubstr("group_norm"), HasSubstr("interpolation")));
    expect_right_every_way(g);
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
                            {{2, 8, 4, 5}, {8, 2, 3, 3}, 2, 1, 1, 1, 4}, // Narrow groups.
                            {{1, 5, 6, 4}, {5, 7, 5, 3}, 4, 3, 6, 0, 1}, // A common divisor.
                            {{1, 3, 1, 1}, {3, 9, 4, 4}, 4, 2, 1, 0, 1}, // Phases with no pixel.
                            {{1, 4, 6, 5}, {4, 3, 3, 3}, 1, 2, 1, 0, 1},
                            {{3, 300, 150}, {300, 70, 7}, 2, 3, 1, 1, 1}, // Many tasks and blocks.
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

TEST(ImageOps, ShapesThatDoNotFitAreNamed) {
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
