// Convolutions in bf16 and int8, whose activations stay that narrow between kernels.
#include <cmath>

#include "base/failure.hpp"
#include "base/range.hpp"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

struct narrow_layer_t {
    int64_t side, inputs, outputs, size, stride = 1, groups = 1;
    bool has_taps_last = false;

    shape_t source() const { return {2, side, side + 1, inputs}; }
    shape_t result() const {
        return {2, ceil_div(side, stride), ceil_div(side + 1, stride), outputs};
    }
    shape_t weights() const {
        return has_taps_last ? shape_t{outputs, inputs / groups, size, size}
                             : shape_t{size, size, inputs / groups, outputs};
    }

    size_t apply(builder_t &g, size_t x, size_t filter, data_type_t bias) const {
        return g.windowed(Convolution, {x, filter, g.constant({outputs}, {}, bias)}, 2,
                          {{attr_t::weights_format, std::string(has_taps_last ? "OIX" : "XIO")},
                           {attr_t::strides, shape_t{stride, stride}},
                           {attr_t::groups, groups},
                           {attr_t::pads_begin, shape_t{size / 2, size / 2}},
                           {attr_t::pads_end, shape_t{size / 2, size / 2}}});
    }

    /// With a scale for each channel, and results of about one.
    size_t in_int8(builder_t &g, size_t codes) const {
        const int64_t fan_in = size * size * (inputs / groups);
        const float usual = 0.01F / std::sqrt(static_cast<float>(fan_in));
        std::vector<float> scales(outputs);
        for (int64_t channel = 0; channel < outputs; ++channel)
            scales[channel] = usual * (1 + 0.1F * static_cast<float>(channel % 7));
        const size_t filter = g.op(Dequantize, {g.constant(weights(), {}, dnnl_s8)},
                                   {{attr_t::qtype, std::string("per_channel")},
                                    {attr_t::axis, int64_t{has_taps_last ? 0 : 3}},
                                    {attr_t::scales, scales}},
                                   dnnl_f32);
        return apply(g, from_codes(g, codes), filter, dnnl_f32);
    }

    static size_t from_codes(builder_t &g, size_t codes) {
        return g.per_tensor(Dequantize, codes, dnnl_f32, 0.02F,
                            g[codes].data_type == dnnl_u8 ? 99 : 0);
    }
};

/// A stem, pointwise layers in place and strided, several blocks of K and of N, and groups.
constexpr narrow_layer_t narrow_layers[] = {{9, 3, 24, 7, 2, 1, true},
                                            {4, 64, 300, 1},
                                            {5, 37, 70, 1, 2, 1, true},
                                            {2, 371, 40, 3, 1, 1, true},
                                            {4, 42, 70, 3, 1, 2}};

std::string own_kernels_of(const builder_t &g) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    return kernels_of(g);
}

TEST(NarrowConvolution, Int8WithAResidualInOnePass) {
    for (const narrow_layer_t &layer : narrow_layers) {
        const data_type_t type = layer.inputs % 2 == 0 ? dnnl_u8 : dnnl_s8;
        SCOPED_TRACE(text(layer.inputs, " to ", layer.outputs, " in ", name_of(type)));
        builder_t g;
        const size_t y = layer.in_int8(g, g.typed(type, layer.source()));
        const size_t sum =
            g.op(Add, {narrow_layer_t::from_codes(g, g.typed(type, layer.result())), y});
        g.per_tensor(Quantize, g.op(ReLU, {sum}), type, 0.02F, 3);
        EXPECT_EQ(own_kernels_of(g), "convolution");
        expect_right_every_way(g);
    }
}

TEST(NarrowConvolution, Bf16WithABatchNormAndAResidual) {
    for (const narrow_layer_t &layer : narrow_layers) {
        SCOPED_TRACE(text(layer.inputs, " to ", layer.outputs));
        builder_t g;
        const size_t x = g.typed(dnnl_bf16, layer.source());
        std::vector operands = {
            layer.apply(g, x, g.constant(layer.weights(), {}, dnnl_bf16), dnnl_bf16)};
        for (int parameter = 0; parameter < 4; ++parameter)
            operands.push_back(g.constant({layer.outputs}));
        const size_t y = g.op(BatchNormInference, operands, {{attr_t::epsilon, 1e-3F}});
        g.op(ReLU, {g.op(Add, {y, g.typed(dnnl_bf16, layer.result())})});
        expect_right_every_way(g);
    }
}

// A matrix unit reads these from a padded copy, which has to get every edge right.
TEST(NarrowConvolution, WholeCacheLinesOfChannelsUnderEveryKindOfWindow) {
    struct case_t {
        shape_t source, kernel, strides, dilations, pads_begin, pads_end;
        int64_t groups = 1;
    };
    const case_t cases[] = {{{2, 19, 17, 64}, {3, 3}, {1, 1}, {1, 1}, {1, 1}, {1, 1}},
                            {{1, 7, 31, 128}, {5, 5}, {2, 2}, {1, 1}, {2, 1}, {0, 2}, 2},
                            {{1, 6, 30, 64}, {3, 3}, {1, 1}, {2, 2}, {4, 0}, {0, 3}},
                            {{1, 3, 15, 512}, {2, 3}, {1, 1}, {1, 1}, {0, 4}, {0, 0}},
                            {{3, 300, 64}, {7}, {2}, {3}, {1}, {12}}};
    for (const case_t &each : cases) {
        SCOPED_TRACE(testing::PrintToString(each.source));
        shape_t weights = each.kernel;
        weights.insert(weights.end(), {each.source.back() / each.groups, 32 * each.groups});
        builder_t g;
        g.settings.fpmath = dnnl_fpmath_mode_bf16;
        const auto convolve = [&](size_t x, size_t filter) {
            return g.windowed(Convolution, {x, filter}, std::ssize(each.kernel),
                              {{attr_t::strides, each.strides},
                               {attr_t::dilations, each.dilations},
                               {attr_t::pads_begin, each.pads_begin},
                               {attr_t::pads_end, each.pads_end},
                               {attr_t::groups, each.groups}});
        };
        const bool is_odd = (&each - cases) % 2 == 1;
        const data_type_t floats = is_odd ? dnnl_f32 : dnnl_bf16;
        g.op(Tanh, {convolve(g.typed(floats, each.source), g.constant(weights, {}, floats))});
        const size_t codes = g.typed(is_odd ? dnnl_s8 : dnnl_u8, each.source);
        convolve(g.per_tensor(Dequantize, codes, dnnl_f32, 0.02F, 99),
                 g.per_tensor(Dequantize, g.constant(weights, {}, dnnl_s8), dnnl_f32, 0.01F));
        expect_right_on_this_target(g, {.may_cancel = true});
    }
}

TEST(NarrowConvolution, AnyOtherEpilogueIsARowProgram) {
    const narrow_layer_t &layer = narrow_layers[2];
    builder_t int8, relaxed;
    const size_t y = layer.in_int8(int8, int8.typed(dnnl_u8, layer.source()));
    int8.per_tensor(Quantize, int8.op(Tanh, {y}), dnnl_s8, 0.01F);
    EXPECT_EQ(own_kernels_of(int8), "convolution");
    expect_right_every_way(int8);

    relaxed.settings.fpmath = dnnl_fpmath_mode_bf16;
    const size_t x = relaxed.input(layer.source());
    relaxed.op(Tanh, {layer.apply(relaxed, x, relaxed.constant(layer.weights()), dnnl_f32)});
    expect_right_every_way(relaxed);
}

TEST(NarrowConvolution, ABlockPassesCodesFromLayerToLayer) {
    builder_t g;
    const auto to_codes = [&](size_t x) { return g.per_tensor(Quantize, x, dnnl_u8, 0.02F, 99); };
    const size_t x = g.typed(dnnl_u8, {2, 4, 5, 24});
    const size_t shortcut = to_codes(narrow_layer_t{4, 24, 40, 1}.in_int8(g, x));
    const size_t hidden = to_codes(g.op(ReLU, {narrow_layer_t{4, 24, 20, 3}.in_int8(g, x)}));
    const size_t y = narrow_layer_t{4, 20, 40, 1}.in_int8(g, hidden);
    to_codes(g.op(Add, {y, narrow_layer_t::from_codes(g, shortcut)}));
    EXPECT_THAT(own_kernels_of(g), Not(HasSubstr("rows")));
    expect_right_every_way(g, {.may_cancel = true});
}

TEST(NarrowConvolution, DepthwiseReadsItsSourceAsItIs) {
    // The last has more taps than one sum in f32 may take.
    for (const narrow_layer_t &layer : {narrow_layer_t{5, 83, 83, 3, 1, 83}, {3, 5, 5, 33, 2, 5}})
        for (const data_type_t type : {dnnl_u8, dnnl_s8, dnnl_bf16}) {
            SCOPED_TRACE(text(layer.inputs, " channels in ", name_of(type)));
            builder_t g;
            const size_t x = g.typed(type, layer.source());
            if (type == dnnl_bf16)
                g.op(ReLU, {layer.apply(g, x, g.constant(layer.weights(), {}, type), type)});
            else
                g.per_tensor(Quantize, g.op(ReLU, {layer.in_int8(g, x)}), type, 0.02F, 3);
            EXPECT_EQ(own_kernels_of(g), "depthwise");
            expect_right_every_way(g);
        }
}

TEST(NarrowConvolution, AZeroPointThatIsNoCodeCannotPad) {
    builder_t far;
    const narrow_layer_t &layer = narrow_layers[0];
    const size_t x =
        far.per_tensor(Dequantize, far.typed(dnnl_u8, layer.source()), dnnl_f32, 0.01F, -9);
    const size_t codes = far.constant(layer.weights(), {}, dnnl_s8);
    layer.apply(far, x, far.per_tensor(Dequantize, codes, dnnl_f32, 0.01F), dnnl_f32);
    EXPECT_EQ(own_kernels_of(far), "rows,convolution");
    expect_right_every_way(far);
}

} // namespace
} // namespace graft::test
