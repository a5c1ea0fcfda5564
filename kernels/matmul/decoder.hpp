// One block of a product whose weights are 4- or 8-bit codes.
#pragma once

#include "kernels/matmul/panels.hpp"
#include "kernels/quantization/quantization.hpp"
#include "kernels/simd/integer_products.hpp"

namespace graft {

/// Where the scales and zero points are in one execute, and the column that a job starts at.
struct parameters_t {
    const std::byte *scales = nullptr;
    const std::byte *zero_points = nullptr;
    int64_t first_col = 0;
};

/// How codes are multiplied.
enum class arithmetic_t : uint8_t {
    f32,
    exact_pairs,   ///< In 16 bits, for a source that has 8.
    rounded_pairs, ///< Both sides are rounded to 12 bits, which fpmath `any` allows.
    rounded_bytes, ///< Likewise the source alone to 8 bits, for 4-bit codes.
};

/// The room, in floats, that so many values of a row of A take.
int64_t source_floats(arithmetic_t arithmetic, int64_t depth);

/// A few rows decode the weights in registers. More have them decoded into f32 panels, for the
/// usual microkernel. Scales and zero points are read afresh each time, so they may vary while the
/// codes are cached.
class decoder_t {
public:
    /// The parameters are oriented like the codes, as [K, N]. A is in the arithmetic's blocks.
    decoder_t(const matrix_t &codes, const quantization_t &quantization, arithmetic_t arithmetic);

    arithmetic_t arithmetic() const { return arithmetic_; }
    parameters_t parameters_at(const frame_t &frame, int64_t first_col) const;
    bool decodes_in_registers(int64_t rows) const;
    int64_t block_depth(int64_t rows) const;
    int64_t scratch_bytes(int64_t kc, int64_t nc) const;

    /// `k` and `col` say where in the job the block's B is.
    void multiply(const simd::product_t &block, bool is_packed, const parameters_t &parameters,
                  int64_t k, int64_t col, std::byte *scratch) const;

private:
    /// Scales or zero points, as a matrix with a row for each group along K.
    class parameter_t {
    public:
        parameter_t(const tensor_t &tensor, int64_t cols);

        const tensor_t &tensor() const { return tensor_; }
        /// Into f32 panels, `groups.size` rows each. `scratch` is as large as they are.
        void read(const std::byte *data, range_t groups, range_t cols, float *panels,
                  uint32_t *scratch) const;
        /// All groups of those columns, where they lie in one piece.
        void prefetch(const std::byte *data, range_t cols) const;

    private:
        tensor_t tensor_;
        matrix_t matrix_;
        int64_t cols_per_element_;
        int64_t panel_cols_ = panel_cols();
        simd::converter_t converter_;
        panel_packer_t packer_;
        code_packer_t code_packer_;
        simd::code_microkernels_t nibbles_ = simd::code_microkernels_for(4);
    };

    /// A block in the form that the microkernels read.
    struct staged_t {
        simd::codes_t codes;
        float *free_scratch;
    };

    staged_t stage(const simd::product_t &block, bool is_packed, const parameters_t &parameters,
                   int64_t k, int64_t col, std::byte *scratch) const;
    int64_t most_groups(int64_t depth) const;

    matrix_t codes_;
    arithmetic_t arithmetic_;
    int64_t group_; ///< Along K.
    parameter_t scales_;
    std::optional<parameter_t> zero_points_;
    code_packer_t packer_;
    simd::code_microkernels_t microkernels_;
    simd::integer_microkernels_t integers_;
    simd::microkernels_t f32_;
};

} // namespace graft
