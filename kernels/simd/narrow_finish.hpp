// One pass that takes the sums of a product in bf16 or int8 to its result, in the result's type.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

#include <oneapi/dnnl/dnnl_common_types.h>

namespace graft::simd {

/// Of a tensor of codes that has one of each. They stand for (code - zero point) * scale.
struct tensor_scale_t {
    float scale = 1;
    float zero_point = 0;
};

/// Contiguous rows of f32, bf16, s8 or u8.
struct typed_rows_t {
    std::byte *data = nullptr;
    int64_t stride = 0; ///< In bytes.
    dnnl_data_type_t type = dnnl_f32;
    tensor_scale_t codes;
};

enum class activation_t : uint8_t { none, gelu_erf, gelu_tanh };

/// out = clamp(activation(sum * scales + bias) + residual). `out` may be the residual itself, and
/// nothing past the last column is touched in either.
///
/// The vectors have a value for each column, and room up to the end of a panel. Each may be null.
struct narrow_finish_t {
    static constexpr int32_t no_row = -1;

    const float *scales = nullptr;
    const float *zero_points = nullptr; ///< Of the weights.
    const float *bias = nullptr;
    tensor_scale_t source;
    activation_t activation = activation_t::none;
    typed_rows_t out;
    typed_rows_t residual;
    /// If given, it has for each row of the sums its row in those two, or `no_row` to drop it.
    const int32_t *row_map = nullptr;
    float low = -std::numeric_limits<float>::infinity();
    float high = std::numeric_limits<float>::infinity();
};

/// What it takes to turn sum(a b) of codes into sum((a - za) (b - zb)), which is
/// sum(a b) - za (sum(b) - K zb) - zb sum(a). All of it may wrap around, as long as the result
/// fits.
struct code_sums_t {
    const int32_t *of_columns; ///< A row of a panel.
    int64_t panel_stride;
    const int32_t *of_rows; ///< Null if no zb differs from zero.
    int32_t depth;          ///< K
    // What packing has added to the codes of A and of B, and their zero points still lack.
    int32_t source_shift;
    int32_t weights_shift;
};

/// A part of C. It starts on a panel.
struct sums_t {
    const float *data; ///< They are s32 if there are `codes`.
    int64_t stride;
    int64_t first_row; ///< Where they are within what `narrow_finish_t` points at.
    int64_t first_col;
    int64_t rows;
    int64_t cols;
    const code_sums_t *codes = nullptr;
};

using narrow_finisher_t = void (*)(const sums_t &, const narrow_finish_t &);
narrow_finisher_t narrow_finisher();

} // namespace graft::simd
