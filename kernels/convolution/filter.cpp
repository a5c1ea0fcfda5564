#include "kernels/convolution/filter.hpp"

#include <bit>
#include <cmath>

namespace graft {
namespace {

/// Per-channel values are worked on so many at a time, which covers the widest panel.
constexpr int64_t chunk = 32;
using chunk_t = std::array<float, chunk>;
/// A task holds so many rows of its panel on the stack.
constexpr int64_t held_rows = 256;

/// The m of Winograd's F(m, 3), or zero for a layout of direct convolution.
int64_t winograd_tile_of(filter_packer_t::layout_t layout) {
    if (layout == filter_packer_t::layout_t::winograd2) return 2;
    if (layout == filter_packer_t::layout_t::winograd4) return 4;
    return 0;
}

chunk_t channels_of(const frame_t &frame, const tensor_t &vector, range_t channels) {
    chunk_t values{};
    load_vector(frame, vector, channels, values.data());
    return values;
}

/// gamma / sqrt(variance + epsilon)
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
    if (groups == 1 || is_depthwise() || taps() * inputs() > max_terms) return false;
    const int64_t lanes = panel_cols() / 2;
    const int64_t group_outputs = outputs() / groups;
    const bool share_a_vector = inputs() <= lanes / 2 && group_outputs <= lanes / 2;
    return share_a_vector || group_outputs == lanes;
}

small_vector_t<tensor_t, 1> filter_t::sources() const {
    small_vector_t<tensor_t, 1> tensors = {weights};
    if (!folds_factors) return tensors;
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
    if (quantization && !folds_factors) quantization->for_each(visit);
    if (bias) visit(*bias);
    if (!norm) return;
    for (const tensor_t &tensor : {norm->gamma, norm->beta, norm->mean, norm->variance})
        visit(tensor);
}

void filter_t::load_bias(const frame_t &frame, float *to) const {
    if (bias)
        load_vector(frame, *bias, {0, outputs()}, to);
    else
        std::fill_n(to, outputs(), 0.0F);
    if (!norm) return;

    // The weights take the batch norm's factor, and the rest of it folds into the bias.
    for (int64_t block = 0; block * chunk < outputs(); ++block) {
        const range_t channels = range_t::block(block, chunk, outputs());
        const chunk_t factors = norm_factors(frame, *norm, channels);
        const chunk_t means = channels_of(frame, norm->mean, channels);
        const chunk_t betas = channels_of(frame, norm->beta, channels);
        float *const biases = to + channels.begin;
        for (int64_t i = 0; i < channels.size; ++i)
            biases[i] = (biases[i] - means[i]) * factors[i] + betas[i];
    }
}

void filter_t::load_factors(const frame_t &frame, range_t channels, float *zero_points,
                            float *factors) const {
    std::fill_n(factors, channels.size, 1.0F);
    if (quantization) load_vector(frame, quantization->scales, channels, factors);
    if (quantization && quantization->zero_points)
        load_vector(frame, *quantization->zero_points, channels, zero_points);
    if (!norm) return;
    for (int64_t block = 0; block * chunk < channels.size; ++block) {
        const range_t part = range_t::block(block, chunk, channels.size);
        const chunk_t of_norm =
            norm_factors(frame, *norm, {channels.begin + part.begin, part.size});
        for (int64_t i = 0; i < part.size; ++i)
            factors[part.begin + i] *= of_norm[i];
    }
}

filter_packer_t::filter_packer_t(filter_t filter, layout_t layout, const simd::dot_t &dot)
    : filter_(std::move(filter)), layout_(layout), tile_(winograd_tile_of(layout)),
      groups_(layout == layout_t::panels && !filter_.is_depthwise() ? filter_.groups : 1),
      panel_cols_(panel_cols()), panels_(ceil_div(filter_.outputs() / groups_, panel_cols_)),
      dot_(&dot), panel_(dot, filter_.inputs() * (is_winograd() ? 1 : filter_.taps())),
      weights_converter_(simd::converter_for(filter_.weights.type)),
      f32_converter_(simd::converter_for(dnnl_f32)), winograd_(simd::winograd_for(tile_)) {}

int64_t filter_packer_t::first_weight_of(int64_t output) const {
    if (layout_ == layout_t::plain) return output;
    const auto [group, col] = std::div(output, filter_.outputs() / groups_);
    return group * matrix_floats() + col / panel_cols_ * panel_.panel_elements() +
           col % panel_cols_;
}

void filter_packer_t::describe(signature_t &signature) const {
    signature.insert(signature.end(), {static_cast<int64_t>(kind_t::Convolution),
                                       static_cast<int64_t>(layout_), panel_cols_, groups_});
    panel_.describe(*dot_, signature);
    if (!filter_.folds_factors) return;
    signature.push_back(std::ssize(filter_.tap_places));
    signature.insert(signature.end(), filter_.tap_places.begin(), filter_.tap_places.end());
    // No float has these bits, so the absence of a batch norm differs from every epsilon.
    constexpr int64_t no_norm = INT64_MIN;
    signature.push_back(filter_.norm ? std::bit_cast<int32_t>(filter_.norm->epsilon) : no_norm);
    if (filter_.static_dequantizer) append_attributes(signature, *filter_.static_dequantizer);
}

int64_t filter_packer_t::packed_bytes() const {
    const int64_t points = (tile_ + 2) * (tile_ + 2);
    const int64_t matrices = is_winograd() ? points : groups_;
    return bytes_of(dnnl_f32, matrix_floats() * matrices);
}

filter_packer_t::row_steps_t filter_packer_t::load(const frame_t &frame, range_t taps,
                                                   range_t inputs, range_t channels,
                                                   float *rows) const {
    const tensor_t &weights = filter_.weights;
    const int64_t tap_stride = weights.stride(0);
    const int64_t input_stride = weights.stride(1);
    const int64_t channel_stride = weights.stride(2);
    const auto load_rows = [&](int64_t tap, int64_t count, int64_t row_stride, float *to) {
        const int64_t first =
            tap * tap_stride + inputs.begin * input_stride + channels.begin * channel_stride;
        const int64_t first_bit = first * bits_of(weights.type);
        weights_converter_.load({.data = frame.at(weights) + first_bit / 8,
                                 .row_stride = row_stride,
                                 .col_stride = channel_stride,
                                 .floats = to,
                                 .floats_stride = panel_cols_,
                                 .rows = count,
                                 .cols = channels.size,
                                 .starts_mid_byte = first_bit % 8 != 0});
    };

    // In [O, I, X] the taps of neighbouring inputs are one run, which transposes in whole vectors.
    const bool is_one_run = tap_stride == 1 && (inputs.size == 1 || input_stride == taps.size);
    if (is_one_run) {
        load_rows(taps.begin, inputs.size * taps.size, 1, rows);
        return {.per_input = taps.size, .per_tap = 1};
    }
    for (int64_t tap = 0; tap < taps.size; ++tap)
        load_rows(taps.begin + tap, inputs.size, input_stride,
                  rows + tap * inputs.size * panel_cols_);
    return {.per_input = 1, .per_tap = inputs.size};
}

void filter_packer_t::for_each_piece(const frame_t &frame, range_t channels,
                                     visitor_t visit) const {
    alignas(cache_line) float loaded[held_rows * chunk];
    // The columns past the last channel are never loaded, and have to be zero in the panel.
    if (channels.size < panel_cols_) std::fill_n(loaded, held_rows * panel_cols_, 0.0F);

    const int64_t tap_step = std::min(filter_.taps(), held_rows);
    const int64_t input_step = held_rows / tap_step;
    for (int64_t input_block = 0; input_block * input_step < filter_.inputs(); ++input_block) {
        const range_t inputs = range_t::block(input_block, input_step, filter_.inputs());
        for (int64_t tap_block = 0; tap_block * tap_step < filter_.taps(); ++tap_block) {
            const range_t taps = range_t::block(tap_block, tap_step, filter_.taps());
            const row_steps_t steps = load(frame, taps, inputs, channels, loaded);
            for (int64_t tap = 0; tap < taps.size; ++tap)
                visit(taps.begin + tap, inputs, loaded + tap * steps.per_tap * panel_cols_,
                      steps.per_input * panel_cols_);
        }
    }
}

void filter_packer_t::pack(const frame_t &frame, std::byte *packed, int64_t task) const {
    const int64_t group_outputs = filter_.outputs() / groups_;
    const int64_t group = task / panels_;
    const range_t in_group = range_t::block(task % panels_, panel_cols_, group_outputs);
    const range_t channels = {group * group_outputs + in_group.begin, in_group.size};
    std::byte *panel = packed + (layout_ == layout_t::plain ? bytes_of(dnnl_f32, channels.begin)
                                                            : task * panel_.panel_bytes);
    if (filter_.folds_factors)
        pack_floats(frame, channels, reinterpret_cast<float *>(panel));
    else
        pack_words(frame, channels, panel);
}

/// Applies the factors on the way into the panel. For Winograd the weights go to the stack once
/// more, and the transform writes the panels of all points.
void filter_packer_t::pack_floats(const frame_t &frame, range_t channels, float *panel) const {
    chunk_t zero_points{};
    chunk_t factors{};
    filter_.load_factors(frame, channels, zero_points.data(), factors.data());
    const simd::grouped_t by_channel{.scales = factors.data(),
                                     .zero_points = zero_points.data(),
                                     .row_step = 0,
                                     .col_step = 1,
                                     .rows = held_rows,
                                     .cols = 1,
                                     .row_phase = 0,
                                     .col_phase = 0};

    // In the plain layout the tasks share each row, so none may write past its own channels.
    const bool is_plain = layout_ == layout_t::plain;
    alignas(cache_line) float scaled[held_rows * chunk];
    for_each_piece(frame, channels, [&](int64_t tap, range_t inputs, float *rows, int64_t stride) {
        const int64_t tap_floats = inputs.size * row_floats();
        const int64_t place = filter_.tap_places.empty() ? tap : filter_.tap_places[tap];
        const int64_t k = place * filter_.inputs() + inputs.begin;
        f32_converter_.dequantize(
            {.data = rows,
             .row_stride = stride,
             .col_stride = 1,
             .floats = is_winograd() ? scaled + tap * tap_floats : panel + k * row_floats(),
             .floats_stride = row_floats(),
             .rows = inputs.size,
             .cols = is_plain ? channels.size : panel_cols_},
            by_channel);
        if (is_winograd() && tap + 1 == filter_.taps())
            winograd_.weights(scaled, tap_floats, tap_floats, panel + inputs.begin * row_floats(),
                              matrix_floats());
    });
}

void filter_packer_t::pack_words(const frame_t &frame, range_t channels, std::byte *panel) const {
    const int64_t depth = filter_.taps() * filter_.inputs();
    auto *words = reinterpret_cast<uint32_t *>(panel + panel_.header_bytes);
    if (const auto matrix = filter_.weights.reshaped({depth, filter_.outputs()})) {
        const matrix_t weights = matrix_t::of(*matrix);
        panel_packer_t(weights, dot_)
            .pack(frame.at(*matrix), channels.begin * weights.col_stride, depth, channels.size,
                  words, 0);
    } else {
        // K runs through the inputs of one tap after the other, and memory does not.
        const simd::word_panels_t loops = simd::word_panels_for(bits_of(dot_->weights), dot_->span);
        const uint32_t top_bit =
            shift_of_codes(filter_.weights.type, dot_->weights) != 0 ? 0x80 : 0;
        std::fill_n(words, ceil_div(depth, dot_->kr) * panel_cols_, 0);
        for_each_piece(frame, channels,
                       [&](int64_t tap, range_t inputs, const float *rows, int64_t stride) {
                           const int64_t k = tap * filter_.inputs() + inputs.begin;
                           loops.merge(rows, stride, inputs.size, k, top_bit, words);
                       });
        if (loops.pair != nullptr) loops.pair(words, ceil_div(depth, dot_->kr));
    }
    if (dot_->arithmetic == simd::arithmetic_t::int8) panel_.sum_columns(*dot_, depth, panel);
}

} // namespace graft
