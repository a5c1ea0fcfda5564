#include "kernels/matmul/finishing.hpp"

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
    finishing_reader_t(const context_t &context, const followed_sums_t &epilogue)
        : context_(context), epilogue_(epilogue), value_(epilogue.sums) {}

    std::optional<finishing_t> read() {
        const indices_t &inputs =
            context_.graph.nodes[context_.graph.values[value_].producer].inputs;
        if (epilogue_.takes_bias && inputs.size() > 2 && !take_bias(inputs[2])) return std::nullopt;
        for (const int node : epilogue_.followers)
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
    enum class stage_t : uint8_t { summed, biased, activated, added, clamped, quantized };

    /// The value as a matrix, if it is not broadcast and has contiguous rows.
    std::optional<tensor_t> as_matrix(int value) const {
        const tensor_t &tensor = context_.tensors[value];
        const bool has_known_type =
            contains(std::array{dnnl_f32, dnnl_bf16, dnnl_s8, dnnl_u8}, tensor.type);
        if (!has_known_type || tensor.dims != context_.tensors[epilogue_.sums].dims)
            return std::nullopt;
        const tensor_t rows = tensor.transposed(epilogue_.order);
        if (rows.stride(-1) != 1 && rows.dim(-1) > 1) return std::nullopt;
        return rows.reshaped({rows.size() / rows.dim(-1), rows.dim(-1)});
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
        case kind_t::Add:
            return take_bias(other) || (enter(stage_t::added) && take_residual(other));
        case kind_t::GELU:
            finishing_.activation = node.op->get<std::string>(attr_t::mode) == "gelu_erf"
                                        ? simd::activation_t::gelu_erf
                                        : simd::activation_t::gelu_tanh;
            return enter(stage_t::activated);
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

    bool take_bias(int addend) {
        const tensor_t &bias = context_.tensors[addend];
        const int64_t cols = context_.tensors[epilogue_.sums].dim(-1);
        const bool is_vector = bias.rank() > 0 && bias.dim(-1) == cols && bias.size() == cols;
        const bool is_in_memory =
            !contains(epilogue_.followers, context_.graph.values[addend].producer);
        if (!epilogue_.takes_bias || stage_ != stage_t::summed || !is_vector || !is_in_memory)
            return false;
        finishing_.bias = bias.reshaped({cols});
        return enter(stage_t::biased);
    }

    bool take_residual(int addend) {
        const int maker = context_.graph.values[addend].producer;
        if (contains(epilogue_.followers, maker)) {
            if (!take_scale(context_.op(maker), finishing_.of_residual)) return false;
            addend = context_.graph.nodes[maker].inputs[0];
        }
        finishing_.residual = as_matrix(addend);
        return finishing_.residual.has_value();
    }

    const context_t &context_;
    const followed_sums_t &epilogue_;
    finishing_t finishing_;
    int value_; ///< The end of the chain so far.
    stage_t stage_ = stage_t::summed;
};

} // namespace

simd::finish_t finishing_t::in(const frame_t &frame, int64_t row, int64_t col,
                               const float *own_bias) const {
    const auto corner_of = [&](const tensor_t &matrix) {
        return reinterpret_cast<float *>(frame.at(matrix)) + row * matrix.stride(0) + col;
    };
    return {.bias = own_bias,
            .out = corner_of(result),
            .out_stride = result.stride(0),
            .residual = residual ? corner_of(*residual) : nullptr,
            .residual_stride = residual ? residual->stride(0) : 0,
            .low = low,
            .high = high};
}

void finishing_t::describe(const frame_t &frame, int64_t row, int64_t col,
                           simd::narrow_finish_t &finish) const {
    const auto rows_of = [&](const tensor_t &tensor, const simd::tensor_scale_t &quantization) {
        const int64_t corner = row * tensor.stride(0) + col;
        return simd::typed_rows_t{.data = frame.at(tensor) + bytes_of(tensor.type, corner),
                                  .stride = bytes_of(tensor.type, tensor.stride(0)),
                                  .type = tensor.type,
                                  .codes = quantization};
    };
    finish.out = rows_of(result, of_result);
    if (residual) finish.residual = rows_of(*residual, of_residual);
    finish.low = low;
    finish.high = high;
    finish.activation = activation;
}

inplace_pairs_t finishing_t::inplace_pairs() const {
    if (!residual || residual->constant || !residual->same_layout(result)) return {};
    return {{residual->buffer, result.buffer}};
}

std::optional<finishing_t> narrow_finishing_of(const context_t &context,
                                               const followed_sums_t &epilogue) {
    return finishing_reader_t(context, epilogue).read();
}

std::optional<finishing_t> finishing_of(const context_t &context, const followed_sums_t &epilogue) {
    std::optional<finishing_t> finishing = narrow_finishing_of(context, epilogue);
    return finishing && finishing->is_in_f32() ? finishing : std::nullopt;
}

} // namespace graft
