// Convolution and pooling with the vectors along the width.
#include "base/failure.hpp"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using namespace std::string_literals;

/// Of [N, C, spatial axes...].
struct planar_case_t {
    shape_t source;
    int64_t outputs;
    int64_t groups;
    shape_t kernel;
    shape_t strides;
    shape_t dilations;
    shape_t pads_begin;
    shape_t pads_end;

    size_t convolve(builder_t &g, size_t x) const {
        shape_t filter = {outputs, source[1] / groups};
        filter.insert(filter.end(), kernel.begin(), kernel.end());
        attributes_t attributes = window();
        attributes.insert({{attr_t::dilations, dilations},
                           {attr_t::groups, groups},
                           {attr_t::weights_format, "OIX"s}});
        return g.op(Convolution, {x, g.constant(filter), g.constant({outputs})}, attributes);
    }

    attributes_t window() const {
        return {{attr_t::strides, strides},
                {attr_t::pads_begin, pads_begin},
                {attr_t::pads_end, pads_end},
                {attr_t::data_format, "NCX"s}};
    }
};

/// Its result is channels-first too.
void expect_planar(builder_t &g, size_t result, const char *kernel,
                   const check_options_t &options = {}) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    runner_t sizer(g.file());
    sizer.compile();
    const dims_t shape = dims_of(sizer.storage(result).description());
    g.declare(result, {shape.begin(), shape.end()});
    EXPECT_EQ(kernels_of(g), kernel);
    expect_right_every_way(g, options);
}

TEST(Planar, ConvolutionsOfEveryRankStrideAndGrouping) {
    const planar_case_t cases[] = {
        {{1, 3, 45, 67}, 3, 3, {5, 5}, {1, 1}, {1, 1}, {2, 2}, {2, 2}},
        {{2, 20, 33, 70}, 1, 1, {1, 1}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
        {{1, 2, 2500}, 2, 1, {9}, {1}, {3}, {30}, {1}},
        {{1, 1, 3001}, 3, 1, {4}, {2}, {3}, {0}, {5}},
        {{2, 4, 41, 131}, 6, 2, {3, 2}, {2, 3}, {2, 1}, {7, 0}, {0, 4}},
        {{1, 2, 5, 17, 90}, 2, 1, {3, 3, 3}, {2, 1, 2}, {1, 2, 1}, {1, 0, 1}, {4, 1, 0}},
        {{1, 21, 30, 50}, 21, 21, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
        {{1, 3, 30, 50}, 19, 1, {1, 2}, {1, 1}, {1, 1}, {0, 0}, {0, 0}},
    };
    for (const planar_case_t &each : cases) {
        SCOPED_TRACE(testing::PrintToString(each.source));
        builder_t g;
        expect_planar(g, g.op(ReLU, {each.convolve(g, g.input(each.source))}),
                      "planar_convolution");
    }
}

TEST(Planar, AConvolutionTakesPaddedRowsAResidualAndExtremeValues) {
    const planar_case_t layer{{2, 2, 20, 75}, 2, 2, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}};
    builder_t g;
    const size_t x = g.input(layer.source, {4000, 1700, 80, 1});
    const size_t sum = g.op(Add, {layer.convolve(g, x), g.input(layer.source)});
    // One NaN and one infinity, which may reach just the windows that hold them.
    std::vector<double> values(1999, 0.5);
    values[74] = NAN;
    values[1500] = INFINITY;
    expect_planar(g, sum, "planar_convolution",
                  {[&](const runner_t &runner) { runner.set(x, values); }});
}

TEST(Planar, PoolingOfEveryRankAndType) {
    const planar_case_t cases[] = {
        {.source = {3, 5, 2049}, .kernel = {2}, .strides = {2}, .pads_begin = {0}, .pads_end = {0}},
        {{2, 3, 37, 101}, 0, 0, {3, 3}, {2, 2}, {}, {1, 1}, {1, 1}},
        {{1, 2, 6, 20, 70}, 0, 0, {2, 3, 2}, {2, 1, 1}, {}, {1, 2, 0}, {0, 1, 1}},
    };
    for (const planar_case_t &each : cases) {
        for (const auto &[kind, type] : {std::pair{MaxPool, dnnl_f32}, {AvgPool, dnnl_bf16}}) {
            SCOPED_TRACE(text(name_of(kind), testing::PrintToString(each.source)));
            builder_t g;
            attributes_t attributes = each.window();
            attributes[attr_t::kernel] = each.kernel;
            if (kind == AvgPool) attributes[attr_t::exclude_pad] = false;
            const size_t x = g.typed(type, each.source);
            const size_t pooled = g.op(kind, {x}, attributes);
            expect_planar(g, pooled, "planar_pooling");
            if (kind == AvgPool) continue;
            expect_right_every_way(g, {[&](const runner_t &own) { own.set(x, extreme_values()); }});
        }
    }
}

} // namespace
} // namespace graft::test
