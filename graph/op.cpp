#include "graph/op.hpp"

#include <iomanip>
#include <ostream>

#include "graph/names.hpp"
#include "graph/op_classes.hpp"

namespace graft {
namespace {

struct default_t {
    kinds_t kinds;
    attr_t attribute;
    attribute_t value;
};

const std::vector<default_t> &defaults() {
    using enum kind_t;
    using namespace std::string_literals;
    constexpr kinds_t convolutions = {
        Convolution,   ConvolutionBackwardData,   ConvolutionBackwardWeights,
        ConvTranspose, ConvTransposeBackwardData, ConvTransposeBackwardWeights};
    constexpr kinds_t pools = {ops::pools, AvgPoolBackward, MaxPoolBackward};
    constexpr kinds_t quantizers = {ops::quantizers, ops::dequantizers};
    constexpr kinds_t channel_ops = {convolutions,
                                     pools,
                                     BiasAdd,
                                     BiasAddBackward,
                                     PReLU,
                                     PReLUBackward,
                                     GroupNorm,
                                     Interpolate,
                                     InterpolateBackward,
                                     BatchNormInference,
                                     BatchNormForwardTraining,
                                     BatchNormTrainingBackward};
    static const std::vector<default_t> table = {
        {{Add, Subtract, Multiply, Divide, Maximum, Minimum, SquaredDifference, Select,
          GreaterEqual},
         attr_t::auto_broadcast,
         "numpy"s},
        {MatMul, attr_t::transpose_a, false},
        {MatMul, attr_t::transpose_b, false},
        {MatMul, attr_t::accumulation_mode, "strict"s},
        {{GELU, GELUBackward}, attr_t::mode, "gelu_erf"s},
        {{SoftPlus, SoftPlusBackward}, attr_t::beta, 1.0F},
        {PReLU, attr_t::per_channel_broadcast, true},
        {SoftMax, attr_t::mode, "none"s},
        {{SoftMax, SoftMaxBackward, quantizers}, attr_t::axis, int64_t{1}},
        {{LogSoftmax, LogSoftmaxBackward}, attr_t::axis, int64_t{-1}},
        {{LayerNorm, GroupNorm}, attr_t::keep_stats, true},
        {{LayerNorm, LayerNormBackward, GroupNorm}, attr_t::use_affine, true},
        {{LayerNorm, LayerNormBackward, RMSNorm}, attr_t::begin_norm_axis, int64_t{-1}},
        {{LayerNorm, LayerNormBackward, RMSNorm, GroupNorm}, attr_t::epsilon, 1e-5F},
        {{ReduceL1, ReduceL2, ReduceMax, ReduceMean, ReduceMin, ReduceProd, ReduceSum},
         attr_t::keep_dims,
         false},
        {quantizers, attr_t::qtype, "per_tensor"s},
        {channel_ops, attr_t::data_format, "NXC"s},
        {{convolutions, pools}, attr_t::auto_pad, "None"s},
        {convolutions, attr_t::groups, int64_t{1}},
        {{Convolution, ConvolutionBackwardData, ConvolutionBackwardWeights},
         attr_t::weights_format,
         "XIO"s},
        {{AvgPool, MaxPool}, attr_t::rounding_type, "floor"s},
    };
    return table;
}

} // namespace

void op_t::add_defaults() {
    for (const default_t &entry : defaults())
        if (entry.kinds.has(kind) && attributes.try_emplace(entry.attribute, entry.value).second)
            left_out.push_back(entry.attribute);
}

std::ostream &operator<<(std::ostream &out, const op_t &op) {
    return out << name_of(op.kind) << ' ' << std::quoted(printable(op.name)) << " (op " << op.id
               << ')';
}

} // namespace graft
