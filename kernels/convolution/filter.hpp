// The weights and the bias of a convolution, with the ops that fold into them.
#pragma once

#include "kernels/matmul/dot_choice.hpp"
#include "kernels/matmul/panels.hpp"
#include "kernels/packer.hpp"
#include "kernels/quantization/quantization.hpp"
#include "kernels/simd/winograd.hpp"

namespace graft {

/// Every tensor but the weights is a vector over the output channels, or has one element.
struct filter_t {
    /// y = (x - mean) * gamma / sqrt(variance + epsilon) + beta
    struct batch_norm_t {
        tensor_t gamma;
        tensor_t beta;
        tensor_t mean;
        tensor_t variance;
        float epsilon;
    };

    tensor_t weights; ///< [taps, input channels of a group, output channels]
    int64_t groups = 1;
    std::optional<tensor_t> bias;
    std::optional<batch_norm_t> norm;
    std::optional<quantization_t> quantization;
    /// A static Dequantize, whose parameters are no buffers of the user's.
    std::shared_ptr<const op_t> static_dequantizer;
    /// Whether the packed weights have the factors in them. Only weights in f32 can.
    bool folds_factors = true;
    /// Where each tap goes in weights that are packed in f32. Empty if they keep their order.
    std::vector<int64_t> tap_places;

    int64_t taps() const { return weights.dim(0); }
    int64_t inputs() const { return weights.dim(1); }
    int64_t outputs() const { return weights.dim(2); }
    bool is_depthwise() const { return groups > 1 && groups == outputs() && inputs() == 1; }
    /// Whether a vector holds the inputs and the outputs of at least two whole groups. Each lane
    /// then sums its few terms one by one.
    bool has_narrow_groups() const;

    /// The user's tensors that the packed weights are made from.
    small_vector_t<tensor_t, 1> sources() const;
    bool is_constant() const;
    /// Visits the sources, and then what each execute reads, which may have some of them again.
    void for_each_read(function_ref_t<void(const tensor_t &)> visit) const;

    /// Writes what is added to each output channel, which is cheap enough to do on every execute.
    void load_bias(const frame_t &frame, float *to) const;
    /// A weight stands for (weight - zero point) * factor, where the factor joins the scale of
    /// quantization and that of the batch norm. Leaves `zero_points` alone if there are none.
    void load_factors(const frame_t &frame, range_t channels, float *zero_points,
                      float *factors) const;
};

/// Packs the weights in f32 with the factors applied, or else as the words of a dot product in bf16
/// or int8. A task packs one panel of channels.
class filter_packer_t final : public packer_t {
public:
    enum class layout_t : uint8_t {
        plain,  ///< [taps, inputs, outputs]
        panels, ///< For each group, a packed B of [taps * inputs, outputs]. Depthwise is one group.
        winograd2, ///< For each of the transform's points, a packed B of [inputs, outputs].
        winograd4,
    };

    /// That of the kernels in f32 that need no transform.
    static layout_t direct_layout(const filter_t &filter) {
        return filter.has_narrow_groups() ? layout_t::plain : layout_t::panels;
    }

    /// A dot product other than that in f32 takes the layout `panels`.
    filter_packer_t(filter_t filter, layout_t layout, const simd::dot_t &dot);

    const filter_t &filter() const { return filter_; }
    /// From one group's matrix, or one point's, to the next.
    int64_t matrix_floats() const { return panels_ * panel_.panel_elements(); }
    /// In a direct layout: from one input's weights to the next one's, and where an output's begin.
    int64_t row_floats() const {
        return layout_ == layout_t::plain ? filter_.outputs() : panel_cols_;
    }
    int64_t first_weight_of(int64_t output) const;

    small_vector_t<tensor_t, 1> sources() const override { return filter_.sources(); }
    void describe(signature_t &signature) const override;
    int64_t packed_bytes() const override;
    int64_t tasks() const override { return groups_ * panels_; }
    void pack(const frame_t &frame, std::byte *packed, int64_t task) const override;

private:
    /// Where `load` has put the weights. It counts rows of NR floats.
    struct row_steps_t {
        int64_t per_input; ///< From one input channel to the next.
        int64_t per_tap;   ///< From one tap to the next.
    };

    bool is_winograd() const { return tile_ > 0; }
    /// Converts a part of one panel's weights to f32, with a row for each tap of each input, in
    /// whichever order is faster to read.
    row_steps_t load(const frame_t &frame, range_t taps, range_t inputs, range_t channels,
                     float *rows) const;
    /// Calls `visit(tap, inputs, rows, row_stride)` with some inputs of one tap in f32. All taps of
    /// those inputs come before the next ones.
    using visitor_t = function_ref_t<void(int64_t, range_t, float *, int64_t)>;
    void for_each_piece(const frame_t &frame, range_t channels, visitor_t visit) const;
    void pack_floats(const frame_t &frame, range_t channels, float *panel) const;
    void pack_words(const frame_t &frame, range_t channels, std::byte *panel) const;

    filter_t filter_;
    layout_t layout_;
    int64_t tile_;       ///< The m of Winograd's F(m, 3), or zero.
    int64_t groups_;     ///< Those that are packed as matrices of their own.
    int64_t panel_cols_; ///< NR
    int64_t panels_;     ///< In one matrix.
    const simd::dot_t *dot_;
    panel_layout_t panel_;
    simd::converter_t weights_converter_;
    simd::converter_t f32_converter_;
    simd::winograd_t winograd_;
};

} // namespace graft
