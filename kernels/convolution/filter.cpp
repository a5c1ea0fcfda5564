#include "kernels/convolution/filter.hpp"

#include <bit>
#include <cmath>

#include "kernels/matmul/panels.hpp"

namespace graft {
namespace {

/// Per-channel values are worked on so many at a time, which covers the widest panel.
constexpr int64_t chunk = 32;
using chunk_t = std::array<float, chunk>;
/// A task holds so many rows of its panel on the stack.
constexpr int64_t held_rows = 256;

void load_channels(const frame_t &frame, const tensor_t &vector, range_t channels, float *to) {
    const int64_t stride = vector.size() == 1 ? 0 : vector.stride(0),
                  bit = channels.begin * stride * bits_of(vector.type);
    simd::converter_for(vector.type)
        .load({frame.at(vector) + bit / 8, 0, stride, to, 0, 1, channels.size, bit % 8 != 0});
    if (vector.type == dnnl_s32) convert_s32({to, static_cast<size_t>(channels.size)});
}

chunk_t channels_of(const frame_t &frame, const tensor_t &vector, range_t channels) {
    chunk_t values{};
    load_channels(frame, vector, channels, values.data());
    return values;
}

chunk_t norm_factors(const frame_t &frame, const filter_t::batch_norm_t &norm, range_t channels) {
    chunk_t factors = channels_of(frame, norm.gamma, channels);
    const chunk_t variances = channels_of(frame, norm.variance, channels);
    for (int64_t i = 0; i < chunk; ++i)
        factors[i] /= std::sqrt(variances[i] + norm.epsilon);
    return factors;
}

} // namespace

bool filter_t::has_narrow_groups() const {
    // Beyond this, one plain sum in f32 is too inaccurate.
    constexpr int64_t max_terms = 1024;
    const int64_t half_vector = simd::microkernels_for(dnnl_f32).lanes / 2;
    return groups > 1 && !is_depthwise() && inputs() <= half_vector &&
           outputs() / groups <= half_vector && taps() * inputs() <= max_terms;
}

small_vector_t<tensor_t, 1> filter_t::sources() const {
    small_vector_t<tensor_t, 1> tensors = {weights};
    if (norm) tensors.insert(tensors.end(), {norm->gamma, norm->variance});
    if (quantization && !static_dequantizer) {
        tensors.push_back(quantization->scales);
        if (quantization->zero_points) tensors.push_back(*quantization->zero_points);
    }
    return tensors;
}

bool filter_t::is_constant() const {
    return std::ranges::all_of(sources(), &tensor_t::constant);
}

void filter_t::for_each_read(function_ref_t<void(const tensor_t &)> visit) const {
    std::ranges::for_each(sources(), visit);
    if (bias) visit(*bias);
    if (!norm) return;
    for (const tensor_t &tensor : {norm->gamma, norm->beta, norm->mean, norm->variance})
        visit(tensor);
}

void filter_t::load_bias(const frame_t &frame, float *to) const {
    if (bias)
        load_channels(frame, *bias, {0, outputs()}, to);
    else
        std::fill_n(to, outputs(), 0.0F);
    for (int64_t block = 0; norm && block * chunk < outputs(); ++block, to += chunk) {
        const range_t channels = range_t::block(block, chunk, outputs());
        const chunk_t factors = norm_factors(frame, *norm, channels),
                      means = channels_of(frame, norm->mean, channels),
                      betas = channels_of(frame, norm->beta, channels);
        for (int64_t i = 0; i < channels.size; ++i)
            to[i] = (to[i] - means[i]) * factors[i] + betas[i];
    }
}

void filter_t::load_factors(const frame_t &frame, range_t channels, float *zero_points,
                            float *factors) const {
    std::fill_n(factors, channels.size, 1.0F);
    if (quantization) load_channels(frame, quantization->scales, channels, factors);
    if (quantization && quantization->zero_points)
        load_channels(frame, *quantization->zero_points, channels, zero_points);
    if (norm)
        std::transform(factors, factors + channels.size,
                       norm_factors(frame, *norm, channels).begin(), factors, std::multiplies());
}

filter_packer_t::filter_packer_t(filter_t filter, layout_t layout)
    : filter_(std::move(filter)), layout_(layout), tile_(layout == layout_t::winograd2   ? 2
                                                         : layout == layout_t::winograd4 ? 4
                                                                                         : 0),
      groups_(layout == layout_t::panels && !filter_.is_depthwise() ? filter_.groups : 1),
      panel_cols_(panel_cols()), panels_(ceil_div(filter_.outputs() / groups_, panel_cols_)),
      panel_floats_(packed_depth(dnnl_f32, filter_.inputs() * (tile_ > 0 ? 1 : filter_.taps())) *
                    panel_cols_),
      converter_(simd::converter_for(filter_.weights.type)), floats_(simd::converter_for(dnnl_f32)),
      winograd_(simd::winograd_for(tile_)) {}

void filter_packer_t::describe(signature_t &signature) const {
    const auto bits = [](float value) { return int64_t{std::bit_cast<int32_t>(value)}; };
    signature.insert(signature.end(), {static_cast<int64_t>(kind_t::Convolution),
                                       static_cast<int64_t>(layout_), panel_cols_, groups_,
                                       filter_.norm ? bits(filter_.norm->epsilon) : INT64_MIN});
    if (filter_.static_dequantizer) append_attributes(signature, *filter_.static_dequantizer);
}

int64_t filter_packer_t::packed_bytes() const {
    return bytes_of(dnnl_f32, matrix_floats() * (tile_ > 0 ? (tile_ + 2) * (tile_ + 2) : groups_));
}

std::pair<int64_t, int64_t> filter_packer_t::load(const frame_t &frame, range_t taps,
                                                  range_t inputs, range_t channels,
                                                  float *rows) const {
    const tensor_t &weights = filter_.weights;
    const auto load_rows = [&](int64_t tap, int64_t count, int64_t stride, float *to) {
        const int64_t bit =
            bits_of(weights.type) * (tap * weights.stride(0) + inputs.begin * weights.stride(1) +
                                     channels.begin * weights.stride(2));
        converter_.load({frame.at(weights) + bit / 8, stride, weights.stride(2), to, panel_cols_,
                         count, channels.size, bit % 8 != 0});
    };
    // In [O, I, X] the taps of neighbouring inputs are one run, which transposes in whole vectors.
    if (weights.stride(0) == 1 && (inputs.size == 1 || weights.stride(1) == taps.size)) {
        load_rows(taps.begin, inputs.size * taps.size, 1, rows);
        return {taps.size, 1};
    }
    for (int64_t tap = 0; tap < taps.size; ++tap)
        load_rows(taps.begin + tap, inputs.size, weights.stride(1),
                  rows + tap * inputs.size * panel_cols_);
    return {1, inputs.size};
}

void filter_packer_t::pack(const frame_t &frame, std::byte *packed, int64_t task) const {
    const int64_t all_taps = filter_.taps(), all_inputs = filter_.inputs(),
                  group_outputs = filter_.outputs() / groups_;
    range_t channels = range_t::block(task % panels_, panel_cols_, group_outputs);
    channels.begin += task / panels_ * group_outputs;
    chunk_t zero_points{}, factors{};
    filter_.load_factors(frame, channels, zero_points.data(), factors.data());
    const simd::grouped_t by_channel{factors.data(), zero_points.data(), 0, 1, held_rows, 1, 0, 0};

    const bool is_plain = layout_ == layout_t::plain;
    const int64_t row_floats = is_plain ? filter_.outputs() : panel_cols_;
    float *const panel =
        reinterpret_cast<float *>(packed) + (is_plain ? channels.begin : task * panel_floats_);
    alignas(cache_line) float loaded[held_rows * chunk], scaled[held_rows * chunk];
    if (channels.size < panel_cols_) std::fill_n(loaded, held_rows * panel_cols_, 0.0F);

    const int64_t tap_step = std::min(all_taps, held_rows), input_step = held_rows / tap_step;
    for (int64_t input_block = 0; input_block * input_step < all_inputs; ++input_block) {
        const range_t inputs = range_t::block(input_block, input_step, all_inputs);
        for (int64_t tap_block = 0; tap_block * tap_step < all_taps; ++tap_block) {
            const range_t taps = range_t::block(tap_block, tap_step, all_taps);
            const auto [input_rows, tap_rows] = load(frame, taps, inputs, channels, loaded);
            for (int64_t tap = 0; tap < taps.size; ++tap) {
                float *to = tile_ > 0 ? scaled + tap * inputs.size * row_floats
                                      : panel + ((taps.begin + tap) * all_inputs + inputs.begin) *
                                                    row_floats;
                floats_.dequantize({loaded + tap * tap_rows * panel_cols_, input_rows * panel_cols_,
                                    1, to, row_floats, inputs.size,
                                    is_plain ? channels.size : panel_cols_},
                                   by_channel);
            }
        }
        if (tile_ > 0)
            winograd_.weights(scaled, inputs.size * row_floats, inputs.size * row_floats,
                              panel + inputs.begin * row_floats, matrix_floats());
    }
}

} // namespace graft
