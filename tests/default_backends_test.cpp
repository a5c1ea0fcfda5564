// What a program gets without GRAFT_BACKENDS. On some CPUs plain products go to stock first, so the
// tests of those ask only for right values. The graphs are small enough for an emulated CPU.
#include "base/failure.hpp"
#include "graft/graft.hpp"
#include "graph/names.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using testing::PrintToString;

class DefaultBackends : public testing::Test {
protected:
    void SetUp() override { api::set_constant_tensor_cache(1); }
    void TearDown() override { api::set_constant_tensor_cache(0); }

    static void expect_right_result(const builder_t &g, const check_options_t &options = {}) {
        const graph_file_t file = g.file();
        runner_t runner(file, {.guarded = true, .in_place = true});
        expect_right(file, runner, options);
    }

    static void expect_right_on_graft(const builder_t &g, const char *kernel) {
        EXPECT_THAT(kernels_of(g), HasSubstr(kernel));
        expect_right_result(g);
    }

private:
    scoped_setting_t default_backends_{"GRAFT_BACKENDS", "graft,stock"};
};

/// `mask_op` is a Select on a boolean mask, or the Add of a float one.
size_t masked_attention(builder_t &g, size_t queries, size_t keys, size_t values, kind_t mask_op,
                        const shape_t &mask) {
    const data_type_t type = g[queries].data_type;
    const size_t scores = g.op(MatMul, {queries, keys}, {{attr_t::transpose_b, true}});
    const size_t scaled = g.op(Multiply, {scores, g.typed(type, {1})});
    const size_t masked =
        mask_op == Select ? g.op(Select, {g.typed(dnnl_boolean, mask), g.typed(type, {1}), scaled})
                          : g.op(Add, {scaled, g.typed(type, mask)});
    return g.op(MatMul, {g.softmax(masked), values});
}

TEST_F(DefaultBackends, MaskedAttentionIsGrafts) {
    for (const data_type_t type : {dnnl_bf16, dnnl_f16, dnnl_f32})
        for (const kind_t mask_op : {Select, Add})
            for (const shape_t &mask : {shape_t{2, 1, 1, 9}, {1, 4, 1, 9}, {2, 1, 9, 9}}) {
                SCOPED_TRACE(text(name_of(type), ' ', name_of(mask_op), PrintToString(mask)));
                builder_t g;
                const auto operand = [&] { return g.typed(type, {2, 4, 9, 8}); };
                const size_t queries = operand(), keys = operand(), values = operand();
                masked_attention(g, queries, keys, values, mask_op, mask);
                expect_right_on_graft(g, "attention");
            }
}

TEST_F(DefaultBackends, GroupedQueryAttentionIsGrafts) {
    for (const data_type_t type : {dnnl_bf16, dnnl_f16})
        for (const kind_t mask_op : {Select, Add})
            for (const bool has_reshapes : {false, true}) {
                SCOPED_TRACE(text(name_of(type), ' ', name_of(mask_op), ' ', has_reshapes));
                builder_t g;
                // [batch, heads of keys, heads that share them, length, size]
                const auto operand = [&](int64_t sharing, int64_t length) {
                    const shape_t grouped = {2, 2, sharing, length, 8};
                    if (!has_reshapes) return g.typed(type, grouped);
                    return g.reshape(g.typed(type, {2, 2 * sharing, length, 8}), grouped);
                };
                const size_t queries = operand(3, 5), keys = operand(1, 9), values = operand(1, 9);
                const size_t result =
                    masked_attention(g, queries, keys, values, mask_op, {2, 1, 1, 5, 9});
                if (has_reshapes) g.reshape(result, {2, 6, 5, 8});
                expect_right_on_graft(g, "attention");
            }
}

TEST_F(DefaultBackends, CompressedWeightsStayCompressedInRelaxedModes) {
    const shape_t weights = {128, 64};
    for (const dnnl_fpmath_mode_t mode : {dnnl_fpmath_mode_any, dnnl_fpmath_mode_bf16})
        for (const data_type_t codes : {dnnl_u4, dnnl_s4, dnnl_s8})
            for (const data_type_t floats : {dnnl_f32, dnnl_bf16}) {
                SCOPED_TRACE(text("mode ", mode, ", ", name_of(codes), " to ", name_of(floats)));
                builder_t g;
                g.settings.fpmath = mode;
                const size_t x = g.typed(floats, {5, weights[0]});
                g.op(MatMul, {x, g.grouped(codes, weights, {32, 1}, codes, floats)});
                runner_t runner(g.file());
                expect_right(g.file(), runner, {.tolerance = 1e-2});
                const auto cached = static_cast<int64_t>(constant_cache_statistics().bytes);
                const int64_t compressed = bytes_of(codes, weights[0] * weights[1]);
                EXPECT_GE(cached, compressed);
                EXPECT_LT(cached, 2 * compressed);
            }
}

/// The shapes of a MatMul or a 3x3 Convolution. Its channels fill no whole number of vectors, and
/// are as many on both sides, so that scales along the wrong axis still fit.
struct layer_t {
    static constexpr int64_t channels = 20;

    const char *name;
    kind_t kind;
    attributes_t attributes;
    shape_t source, weights, result;
    int64_t input_axis, output_axis; ///< Of the weights.

    size_t apply(builder_t &g, const std::vector<size_t> &inputs) const {
        return kind == MatMul ? g.op(kind, inputs, attributes)
                              : g.windowed(kind, inputs, 2, attributes);
    }

    /// With a bias, and operands of a float type or dequantized from u8 and s8.
    size_t in_type(builder_t &g, data_type_t type) const {
        if (type != dnnl_u8)
            return apply(g, {g.typed(type, source), g.constant(weights, {}, type),
                             g.constant({channels}, {}, type)});
        return apply(g, {dequantized_source(g), dequantized_weights(g), g.constant({channels})});
    }

    size_t dequantized_source(builder_t &g, data_type_t type = dnnl_u8) const {
        const int64_t zero_point = type == dnnl_u8 ? 120 : 0;
        return g.per_tensor(Dequantize, g.typed(type, source), dnnl_f32, 0.01F, zero_point);
    }

    size_t dequantized_weights(builder_t &g, data_type_t type = dnnl_s8) const {
        const int64_t zero_point = type == dnnl_u8 ? 128 : 0;
        return g.per_tensor(Dequantize, g.constant(weights, {}, type), dnnl_f32, 0.002F,
                            zero_point);
    }
};

std::vector<layer_t> layers() {
    constexpr int64_t c = layer_t::channels;
    return {{.name = "MatMul",
             .kind = MatMul,
             .source = {7, c},
             .weights = {c, c},
             .result = {7, c},
             .input_axis = 0,
             .output_axis = 1},
            {.name = "batched MatMul",
             .kind = MatMul,
             .attributes = {{attr_t::transpose_b, true}},
             .source = {2, 3, 5, c},
             .weights = {c, c},
             .result = {2, 3, 5, c},
             .input_axis = 1,
             .output_axis = 0},
            {.name = "NXC Convolution",
             .kind = Convolution,
             .source = {2, 4, 5, c},
             .weights = {3, 3, c, c},
             .result = {2, 2, 3, c},
             .input_axis = 2,
             .output_axis = 3},
            {.name = "NCX Convolution",
             .kind = Convolution,
             .attributes = {{attr_t::data_format, std::string("NCX")},
                            {attr_t::weights_format, std::string("OIX")}},
             .source = {2, c, 4, 5},
             .weights = {c, c, 3, 3},
             .result = {2, c, 2, 3},
             .input_axis = 1,
             .output_axis = 0}};
}

/// A Dequantize of codes or a Quantize to s8, of a tensor with that shape. Each channel has another
/// scale, and a zero point that is `zero_point_step` above the one before.
size_t by_channel(builder_t &g, kind_t kind, size_t x, const shape_t &shape, int64_t axis,
                  int64_t zero_point_step = 0) {
    std::vector<float> scales;
    shape_t zero_points;
    for (int64_t channel = 0; channel < shape[axis]; ++channel) {
        scales.push_back(0.01F * static_cast<float>(channel + 1));
        zero_points.push_back(channel * zero_point_step);
    }
    return g.op(kind, {x},
                {{attr_t::qtype, std::string("per_channel")},
                 {attr_t::axis, axis},
                 {attr_t::scales, scales},
                 {attr_t::zps, zero_points}},
                kind == Quantize ? dnnl_s8 : dnnl_f32);
}

TEST_F(DefaultBackends, SixteenBitProductsWithAResidual) {
    for (const layer_t &layer : layers())
        for (const data_type_t type : {dnnl_bf16, dnnl_f16}) {
            SCOPED_TRACE(text(layer.name, " in ", name_of(type)));
            builder_t g;
            const size_t y = layer.in_type(g, type);
            g.op(ReLU, {g.op(Add, {y, g.typed(type, layer.result)})});
            expect_right_result(g);
        }
}

TEST_F(DefaultBackends, ATransposedConvolutionInBf16) {
    builder_t g;
    g.windowed(ConvTranspose, {g.typed(dnnl_bf16, {1, 5, 8}), g.typed(dnnl_bf16, {4, 8, 8})}, 1,
               {{attr_t::strides, shape_t{2}}, {attr_t::dilations, shape_t{1}}});
    expect_right_result(g);
}

TEST_F(DefaultBackends, ProductsThatMayRoundToBf16) {
    for (const layer_t &layer : layers()) {
        SCOPED_TRACE(layer.name);
        builder_t g;
        g.settings.fpmath = dnnl_fpmath_mode_bf16;
        layer.in_type(g, dnnl_f32);
        expect_right_result(g, {.tolerance = harness::tolerance_for(dnnl_bf16)});
    }
}

TEST_F(DefaultBackends, EightBitProductsOfEitherSign) {
    for (const layer_t &layer : layers())
        for (const data_type_t source : {dnnl_u8, dnnl_s8})
            for (const data_type_t weights : {dnnl_u8, dnnl_s8}) {
                SCOPED_TRACE(text(layer.name, ", ", name_of(source), " by ", name_of(weights)));
                builder_t g;
                layer.apply(g, {layer.dequantized_source(g, source),
                                layer.dequantized_weights(g, weights)});
                expect_right_result(g);
            }
}

TEST_F(DefaultBackends, EightBitWeightsWithScalesAlongEitherAxis) {
    for (const layer_t &layer : layers())
        for (const int64_t axis : {layer.output_axis, layer.input_axis}) {
            SCOPED_TRACE(text(layer.name, ", axis ", axis));
            builder_t g;
            const size_t codes = g.constant(layer.weights, {}, dnnl_s8);
            const size_t weights = by_channel(g, Dequantize, codes, layer.weights, axis);
            layer.apply(g, {layer.dequantized_source(g), weights});
            expect_right_result(g);
        }
}

TEST_F(DefaultBackends, WeightsWithAZeroPointForEachChannel) {
    for (const layer_t &layer : layers()) {
        SCOPED_TRACE(layer.name);
        builder_t g;
        const size_t codes = g.constant(layer.weights, {}, dnnl_s8);
        const size_t weights =
            by_channel(g, Dequantize, codes, layer.weights, layer.output_axis, 1);
        layer.apply(g, {layer.dequantized_source(g), weights});
        expect_right_result(g);
    }
}

TEST_F(DefaultBackends, ASourceResidualOrResultWithScalesAlongAnyAxis) {
    for (const layer_t &layer : layers())
        for (int64_t axis = 0; axis < std::ssize(layer.result); ++axis) {
            SCOPED_TRACE(text(layer.name, ", axis ", axis));
            const auto dequantized = [&](builder_t &g, const shape_t &shape) {
                return by_channel(g, Dequantize, g.typed(dnnl_s8, shape), shape, axis);
            };
            builder_t source;
            layer.apply(source,
                        {dequantized(source, layer.source), layer.dequantized_weights(source)});
            expect_right_result(source);

            builder_t residual;
            const size_t y = layer.in_type(residual, dnnl_u8);
            const size_t sum = residual.op(Add, {y, dequantized(residual, layer.result)});
            residual.per_tensor(Quantize, sum, dnnl_s8, 0.1F);
            expect_right_result(residual);

            builder_t result;
            by_channel(result, Quantize, layer.in_type(result, dnnl_u8), layer.result, axis);
            expect_right_result(result);
        }
}

TEST_F(DefaultBackends, AnEightBitResidualAndResultOfEitherSign) {
    for (const layer_t &layer : layers())
        for (const data_type_t residual : {dnnl_u8, dnnl_s8})
            for (const data_type_t result : {dnnl_u8, dnnl_s8}) {
                SCOPED_TRACE(text(layer.name, ", ", name_of(residual), " into ", name_of(result)));
                builder_t g;
                const size_t y = layer.in_type(g, dnnl_u8);
                const size_t codes = g.typed(residual, layer.result);
                const size_t sum = g.op(Add, {y, g.per_tensor(Dequantize, codes, dnnl_f32, 0.01F)});
                g.per_tensor(Quantize, sum, result, 0.05F, result == dnnl_u8 ? 100 : 0);
                expect_right_result(g);
            }
}

/// The shape with ones in place of each subset of its axes, and without its first axes.
std::vector<shape_t> broadcasts_of(const shape_t &shape) {
    std::vector<shape_t> shapes;
    for (size_t subset = 0; subset < size_t{1} << shape.size(); ++subset) {
        shape_t &broadcast = shapes.emplace_back(shape);
        for (size_t axis = 0; axis < shape.size(); ++axis)
            if ((subset >> axis & 1) != 0) broadcast[axis] = 1;
    }
    for (auto first = shape.begin() + 1; first != shape.end(); ++first)
        shapes.emplace_back(first, shape.end());
    return shapes;
}

builder_t times_operand(const layer_t &layer, data_type_t type, const shape_t &operand) {
    builder_t g;
    const size_t y = layer.in_type(g, type);
    g.op(Multiply, {y, g.typed(g[y].data_type, operand)});
    return g;
}

TEST_F(DefaultBackends, ASixteenBitPostOpWithAnyBroadcast) {
    for (const layer_t &layer : layers())
        for (const shape_t &operand : broadcasts_of(layer.result)) {
            SCOPED_TRACE(text(layer.name, " times ", PrintToString(operand)));
            expect_right_result(times_operand(layer, dnnl_bf16, operand));
        }
}

TEST_F(DefaultBackends, AnEightBitPostOpWithAnyBroadcast) {
    for (const layer_t &layer : layers())
        for (const shape_t &operand : broadcasts_of(layer.result)) {
            SCOPED_TRACE(text(layer.name, " times ", PrintToString(operand)));
            expect_right_result(times_operand(layer, dnnl_u8, operand));
        }
}

TEST_F(DefaultBackends, ABatchedMatMulWithABiasOfAnyBroadcast) {
    for (const shape_t &weights : {shape_t{8, 20}, {2, 3, 8, 20}})
        for (const shape_t &bias : broadcasts_of({2, 3, 5, 20})) {
            SCOPED_TRACE(text(PrintToString(weights), ", bias ", PrintToString(bias)));
            builder_t g;
            g.op(MatMul, {g.typed(dnnl_bf16, {2, 3, 5, 8}), g.typed(dnnl_bf16, weights),
                          g.typed(dnnl_bf16, bias)});
            expect_right_result(g);
        }
}

} // namespace
} // namespace graft::test
