#include "kernels/convolution/finishing.hpp"

#include <cmath>

#include "graph/op_classes.hpp"

namespace graft {
namespace {

/// Of a Quantize or a Dequantize that has one scale, with a reciprocal, and one zero point.
std::optional<simd::tensor_scale_t> static_scale_of(const op_t &op) {
    if (op.kind != kind_t::Quantize && op.kind != kind_t::Dequantize) return std::nullopt;
    const auto &scales = op.get<std::vector<float>>(attr_t::scales);
    const auto zero_points =
        op.has(attr_t::zps) ? op.get<std::vector<int64_t>>(attr_t::zps) : std::vector<int64_t>{};
    if (scales.size() != 1 || zero_points.size() > 1 || !std::isnormal(1 / scales[0]))
        return std::nullopt;
    return simd::tensor_scale_t{.scale = scales[0],
                                .zero_point =
                                    zero_points.empty() ? 0 : static_cast<float>(zero_points[0])};
}

/// Reads an epilogue op by op, for as long as it has the form of a `finishing_t`.
class finishing_reader_t {
public:
    finishing_reader_t(const context_t &context, const convolution_t &convolution)
        : context_(context), convolution_(convolution), value_(convolution.sum) {}

    std::optional<finishing_t> read() {
        for (const int node : convolution_.epilogue)
            if (!dequantizes_operand(node) && !take(context_.graph.nodes[node]))
                return std::nullopt;
        const std::optional<tensor_t> result = as_matrix(value_);
        if (!result || is_float(result->type) == (stage_ == stage_t::quantized))
            return std::nullopt;
        finishing_.result = *result;
        return finishing_;
    }

private:
    /// What has been done, in the only order that a finishing has.
    enum class stage_t : uint8_t { summed, added, clamped, quantized };

    /// The value as [pixels, channels], if it is not broadcast and has contiguous rows.
    std::optional<tensor_t> as_matrix(int value) const {
        const tensor_t &tensor = context_.tensors[value];
        const bool has_known_type =
            contains(std::array{dnnl_f32, dnnl_bf16, dnnl_s8, dnnl_u8}, tensor.type);
        if (!has_known_type || tensor.dims != context_.tensors[convolution_.sum].dims)
            return std::nullopt;
        const tensor_t pixels = tensor.transposed(convolution_.order);
        if (pixels.stride(-1) != 1 && pixels.dim(-1) > 1) return std::nullopt;
        return pixels.reshaped({convolution_.pixels(), pixels.dim(-1)});
    }

    /// Whether the op is beside the chain. It is then taken with the op that reads it.
    bool dequantizes_operand(int node) const {
        const node_t &op = context_.graph.nodes[node];
        return ops::dequantizers.has(op.kind()) && op.inputs[0] != value_ &&
               context_.graph.values[op.outputs[0]].has_one_reader();
    }

    bool take(const node_t &node) {
        // Nothing but the end of the chain is stored.
        if (std::ranges::count(node.inputs, value_) != 1 ||
            !context_.graph.values[value_].has_one_reader())
            return false;
        const int other = node.inputs[0] == value_ ? node.inputs.back() : node.inputs[0];
        value_ = node.outputs[0];
        switch (node.kind()) {
        case kind_t::Add: return enter(stage_t::added) && take_residual(other);
        case kind_t::ReLU: finishing_.low = 0; return enter(stage_t::clamped);
        case kind_t::Clamp:
            finishing_.low = node.op->get<float>(attr_t::min);
            finishing_.high = node.op->get<float>(attr_t::max);
            return enter(stage_t::clamped);
        case kind_t::Quantize:
            return enter(stage_t::quantized) && take_scale(*node.op, finishing_.of_result);
        default: return false;
        }
    }

    bool enter(stage_t stage) { return std::exchange(stage_, stage) < stage; }

    static bool take_scale(const op_t &op, simd::tensor_scale_t &scale) {
        const auto found = static_scale_of(op);
        if (found) scale = *found;
        return found.has_value();
    }

    bool take_residual(int addend) {
        const int maker = context_.graph.values[addend].producer;
        if (contains(convolution_.epilogue, maker)) {
            if (!take_scale(context_.op(maker), finishing_.of_residual)) return false;
            addend = context_.graph.nodes[maker].inputs[0];
        }
        finishing_.residual = as_matrix(addend);
        return finishing_.residual.has_value();
    }

    const context_t &context_;
    const convolution_t &convolution_;
    finishing_t finishing_;
    int value_; ///< The end of the chain so far.
    stage_t stage_ = stage_t::summed;
};

} // namespace

simd::finish_t finishing_t::in(const frame_t &frame, const float *bias) const {
    return {.bias = bias,
            .out = reinterpret_cast<float *>(frame.at(result)),
            .out_stride = result.stride(0),
            .residual = residual ? reinterpret_cast<const float *>(frame.at(*residual)) : nullptr,
            .residual_stride = residual ? residual->stride(0) : 0,
            .low = low,
            .high = high};
}

void finishing_t::describe(const frame_t &frame, int64_t pixel, int64_t channel,
                           simd::narrow_finish_t &finish) const {
    const auto rows_of = [&](const tensor_t &tensor, const simd::tensor_scale_t &quantization) {
        const int64_t corner = pixel * tensor.stride(0) + channel;
        return simd::typed_rows_t{.data = frame.at(tensor) + bytes_of(tensor.type, corner),
                                  .stride = bytes_of(tensor.type, tensor.stride(0)),
                                  .type = tensor.type,
                                  .codes = quantization};
    };
    finish.out = rows_of(result, of_result);
    if (residual) finish.residual = rows_of(*residual, of_residual);
    finish.low = low;
    finish.high = high;
}

std::optional<finishing_t> narrow_finishing_of(const context_t &context,
                                               const convolution_t &convolution) {
    return finishing_reader_t(context, convolution).read();
}

std::optional<finishing_t> finishing_of(const context_t &context,
                                        const convolution_t &convolution) {
    std::optional<finishing_t> finishing = narrow_finishing_of(context, convolution);
    return finishing && finishing->is_in_f32() ? finishing : std::nullopt;
}

} // namespace graft
