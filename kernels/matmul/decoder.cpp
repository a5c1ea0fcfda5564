#include "kernels/matmul/decoder.hpp"

#include <array>

namespace graft {
namespace {

/// KC where a block is decoded into panels. It is the length of a block of A in 16 bits.
constexpr int64_t decoded_kc = simd::pair_block_t::depth;
/// KC for 4-bit codes that are decoded in registers. The prepared rows of A have to stay in L1.
constexpr int64_t longest_kc = 4096;
/// A block has no more groups than this, so that its scales and zero points stay in L1 too.
constexpr int64_t max_block_groups = 64;

/// Parameters that leave codes as they are, for a panel of any width.
constexpr std::array<float, 32> zeros{};
constexpr auto ones = [] {
    auto values = zeros;
    values.fill(1);
    return values;
}();

template <class Block>
int64_t floats_in(int64_t depth) {
    return ceil_div(depth, Block::depth) * int64_t{sizeof(Block) / sizeof(float)};
}

bool is_signed(data_type_t type) {
    return type == dnnl_s4 || type == dnnl_s8;
}

matrix_t broadcast_matrix(const tensor_t &tensor, int64_t cols) {
    matrix_t matrix = matrix_t::of(tensor);
    if (matrix.depth == 1) matrix.depth_stride = 0;
    if (matrix.cols == 1 && cols > 1) matrix.col_stride = 0;
    return matrix;
}

} // namespace

int64_t source_floats(arithmetic_t arithmetic, int64_t depth) {
    if (arithmetic == arithmetic_t::f32) return depth;
    return arithmetic == arithmetic_t::rounded_bytes ? floats_in<simd::byte_block_t>(depth)
                                                     : floats_in<simd::pair_block_t>(depth);
}

decoder_t::parameter_t::parameter_t(const tensor_t &tensor, int64_t cols)
    : tensor_(tensor), matrix_(broadcast_matrix(tensor, cols)),
      cols_per_element_(matrix_.cols == 1 ? 1 : cols / matrix_.cols),
      converter_(simd::converter_for(tensor.type)), packer_(matrix_), code_packer_(matrix_) {}

void decoder_t::parameter_t::read(const std::byte *data, range_t groups, range_t cols,
                                  float *panels, uint32_t *scratch) const {
    const int64_t bits = bits_of(matrix_.type);
    const int64_t panel_stride = groups.size * panel_cols_;
    const auto element_at = [&](int64_t col) {
        return groups.begin * matrix_.depth_stride + col / cols_per_element_ * matrix_.col_stride;
    };
    const int64_t floats = groups.size * round_up(cols.size, panel_cols_);
    if (cols_per_element_ > 1) {
        std::fill_n(panels, floats, 0.0F);
        for (int64_t col = 0; col < cols.size;) {
            // As far as both the group of columns and the panel go.
            const int64_t element = element_at(cols.begin + col);
            const int64_t count =
                std::min({cols_per_element_ - (cols.begin + col) % cols_per_element_,
                          panel_cols_ - col % panel_cols_, cols.size - col});
            converter_.load({const_cast<std::byte *>(data) + element * bits / 8,
                             matrix_.depth_stride, 0,
                             panels + col / panel_cols_ * panel_stride + col % panel_cols_,
                             panel_cols_, groups.size, count, element * bits % 8 != 0});
            col += count;
        }
    } else if (bits == 4) {
        code_packer_.pack(data, element_at(cols.begin), groups.size, cols.size, scratch,
                          panel_stride);

        nibbles_.decode(
            {scratch, panel_stride, is_signed(matrix_.type), ones.data(), zeros.data(), 0},
            groups.size, cols.size, panels, panel_stride);
    } else {
        packer_.pack(data + element_at(cols.begin) * bits / 8, groups.size, cols.size, panels,
                     panel_stride);
    }
    if (matrix_.type == dnnl_s32) convert_s32({panels, static_cast<size_t>(floats)});
}

void decoder_t::parameter_t::prefetch(const std::byte *data, range_t cols) const {
    const bool is_one_piece = matrix_.depth_stride == 1 && matrix_.col_stride == matrix_.depth;
    if (!is_one_piece || cols_per_element_ > 1) return;
    const int64_t end = matrix_.offset(0, std::min(cols.end(), matrix_.cols));
    for (int64_t byte = matrix_.offset(0, cols.begin); byte < end; byte += cache_line)
        __builtin_prefetch(data + byte, 0, 2);
}

decoder_t::decoder_t(const matrix_t &codes, const quantization_t &quantization,
                     arithmetic_t arithmetic)
    : codes_(codes), arithmetic_(arithmetic), scales_(quantization.scales, codes.cols),
      packer_(codes), microkernels_(simd::code_microkernels_for(bits_of(codes.type))),
      integers_(simd::integer_microkernels_for(bits_of(codes.type))),
      f32_(simd::microkernels_for(dnnl_f32)) {
    int64_t groups = quantization.scales.dim(0);
    if (quantization.zero_points) {
        zero_points_.emplace(*quantization.zero_points, codes.cols);
        groups = std::max(groups, quantization.zero_points->dim(0));
    }
    // A single group may as well end on a whole word.
    group_ = groups == 1 ? round_up(codes.depth, longest_kc) : codes.depth / groups;
}

parameters_t decoder_t::parameters_at(const frame_t &frame, int64_t first_col) const {
    return {frame.at(scales_.tensor()), zero_points_ ? frame.at(zero_points_->tensor()) : nullptr,
            first_col};
}

bool decoder_t::decodes_in_registers(int64_t rows) const {
    return (arithmetic_ == arithmetic_t::f32 || arithmetic_ == arithmetic_t::rounded_bytes) &&
           rows <= simd::code_microkernels_t::max_rows && group_ * bits_of(codes_.type) % 32 == 0;
}

int64_t decoder_t::block_depth(int64_t rows) const {
    if (!decodes_in_registers(rows)) return decoded_kc;
    return std::min(max_block_groups * group_, longest_kc * 4 / bits_of(codes_.type));
}

/// A block may begin and end inside a group.
int64_t decoder_t::most_groups(int64_t depth) const {
    return std::min(depth, depth / group_ + 2);
}

/// Scratch holds a block's words, its scales and its zero points. The rest is for one of: a
/// parameter on its way in, the decoded panels, or the prepared rows of A.
int64_t decoder_t::scratch_bytes(int64_t kc, int64_t nc) const {
    const int64_t parameter_floats = most_groups(kc) * nc;
    const int64_t panel_floats = std::min(kc, decoded_kc) * nc;
    const int64_t row_floats = 2 * simd::code_microkernels_t::max_rows * kc;
    const int64_t rest_floats = std::max({parameter_floats, panel_floats, row_floats});
    return bytes_of(codes_.type, kc * nc) + bytes_of(dnnl_f32, 2 * parameter_floats + rest_floats);
}

decoder_t::staged_t decoder_t::stage(const simd::product_t &block, bool is_packed,
                                     const parameters_t &parameters, int64_t k, int64_t col,
                                     std::byte *scratch) const {
    const int64_t nr = f32_.panel_cols;
    const int64_t padded_cols = round_up(block.cols, nr);
    const int64_t codes_per_word = 32 / bits_of(codes_.type);
    const int64_t word_rows = ceil_div(block.depth, codes_per_word);
    const range_t groups = groups_of({k, block.depth}, group_);
    GRAFT_ASSERT(groups.size <= most_groups(block.depth));

    auto *words = reinterpret_cast<uint32_t *>(scratch);
    auto *scales = reinterpret_cast<float *>(words + word_rows * padded_cols);
    float *zero_points = scales + groups.size * padded_cols;
    float *rest = zero_points + groups.size * padded_cols;

    simd::codes_t codes{.words = words,
                        .word_stride = word_rows * nr,
                        .is_signed = is_signed(codes_.type),
                        .scales = scales,
                        .zero_points = zero_points,
                        .parameter_stride = groups.size * nr,
                        .group = group_,
                        .phase = k % group_};
    if (is_packed) {
        codes.words = static_cast<const uint32_t *>(block.b);
        codes.word_stride = packed_depth(codes_.type, codes_.depth) / codes_per_word * nr;
    } else {
        packer_.pack(static_cast<const std::byte *>(block.b), 0, block.depth, block.cols, words,
                     codes.word_stride);
    }

    const range_t cols = {parameters.first_col + col, block.cols};
    scales_.read(parameters.scales, groups, cols, scales, reinterpret_cast<uint32_t *>(rest));
    if (zero_points_)
        zero_points_->read(parameters.zero_points, groups, cols, zero_points,
                           reinterpret_cast<uint32_t *>(rest));
    else
        std::fill_n(zero_points, groups.size * padded_cols, 0.0F);
    // The microkernel prefetches the next block's codes, and knows nothing of its parameters.
    if (k + block.depth == codes_.depth) {
        const range_t next_cols = {cols.end(), cols.size};
        scales_.prefetch(parameters.scales, next_cols);
        if (zero_points_) zero_points_->prefetch(parameters.zero_points, next_cols);
    }
    return {codes, rest};
}

void decoder_t::multiply(const simd::product_t &block, bool is_packed,
                         const parameters_t &parameters, int64_t k, int64_t col,
                         std::byte *scratch) const {
    const auto [codes, rest] = stage(block, is_packed, parameters, k, col, scratch);
    if (arithmetic_ == arithmetic_t::rounded_bytes) return integers_.multiply_bytes(codes, block);
    if (decodes_in_registers(block.rows)) return microkernels_.multiply(codes, block, rest);

    const int64_t nr = f32_.panel_cols;
    const int64_t kc = block.depth;
    simd::product_t decoded = block;
    decoded.b = rest;
    decoded.b_stride = nr;
    if (arithmetic_ == arithmetic_t::f32) {
        decoded.panel_stride = kc * nr;
        microkernels_.decode(codes, kc, block.cols, rest, decoded.panel_stride);
        return f32_.panels(decoded);
    }

    // The 16-bit microkernel takes two values of K at a time. After the pairs, a panel has a row
    // with the scale by which each column's integers become numbers again.
    const int64_t pairs = ceil_div(kc, 2);
    constexpr int64_t rows_of_scales = 1;
    decoded.depth = pairs;
    decoded.panel_stride = (pairs + rows_of_scales) * nr;
    const bool is_exact = arithmetic_ == arithmetic_t::exact_pairs;
    integers_.decode_pairs(codes, kc, block.cols, rest, decoded.panel_stride, is_exact);
    integers_.multiply_pairs(decoded);
}

} // namespace graft
