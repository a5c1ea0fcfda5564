#include "kernels/quantization/block_dequantizer.hpp"

namespace graft {
namespace {

/// How many codes along the axis share a scale and a zero point.
int64_t group_along(int64_t axis, const tensor_t &codes, const quantization_t &quantization) {
    const int64_t groups =
        std::max(quantization.scales.dim(axis),
                 quantization.zero_points ? quantization.zero_points->dim(axis) : 1);
    // A single group may as well end on a whole vector.
    return groups == 1 ? round_up(codes.dim(axis), cache_line) : codes.dim(axis) / groups;
}

} // namespace

block_dequantizer_t::source_t::source_t(const tensor_t &tensor)
    : batches_(tensor.batches()), row_stride_(tensor.dim(-2) == 1 ? 0 : tensor.stride(-2)),
      col_stride_(tensor.dim(-1) == 1 ? 0 : tensor.stride(-1)),
      converter_(simd::converter_for(tensor.type)) {}

bool block_dequantizer_t::source_t::has_plain_rows() const {
    return col_stride_ == 1 && row_stride_ * bits_of(batches_.type) % 8 == 0 &&
           all_begin_on_bytes(batches_);
}

simd::transfer_t block_dequantizer_t::source_t::transfer(const frame_t &frame, int64_t matrix,
                                                         range_t rows, range_t cols,
                                                         tile_t to) const {
    const int64_t element = offset_of(matrix, batches_.dims, batches_.strides) +
                            rows.begin * row_stride_ + cols.begin * col_stride_;
    const int64_t bit = element * bits_of(batches_.type);
    return {.data = frame.at(batches_) + bit / 8,
            .row_stride = row_stride_,
            .col_stride = col_stride_,
            .floats = to.data,
            .floats_stride = to.stride,
            .rows = rows.size,
            .cols = cols.size,
            .starts_mid_byte = bit % 8 != 0};
}

void block_dequantizer_t::source_t::prefetch(const frame_t &frame, int64_t matrix,
                                             range_t rows) const {
    const int64_t row_bits = row_stride_ * bits_of(batches_.type);
    if (col_stride_ > 1 || row_bits > 8 * cache_line) return;
    const auto *first = static_cast<const std::byte *>(transfer(frame, matrix, rows, {}, {}).data);
    for (int64_t byte = 0; byte < rows.size * row_bits / 8; byte += cache_line)
        __builtin_prefetch(first + byte, 0, 2);
}

void block_dequantizer_t::source_t::load(const frame_t &frame, int64_t matrix, range_t rows,
                                         range_t cols, bool flips, float *to, float *spare) const {
    // Nibbles load in vectors only in the order that they have, so they are transposed as f32.
    if (flips && cols.size > 1 && col_stride_ == 1 && bits_of(batches_.type) == 4) {
        load(frame, matrix, rows, cols, false, spare, nullptr);
        simd::converter_for(dnnl_f32).load({.data = spare,
                                            .row_stride = 1,
                                            .col_stride = cols.size,
                                            .floats = to,
                                            .floats_stride = rows.size,
                                            .rows = cols.size,
                                            .cols = rows.size});
        return;
    }
    simd::transfer_t job = transfer(frame, matrix, rows, cols, {to, flips ? rows.size : cols.size});
    if (flips) {
        std::swap(job.rows, job.cols);
        std::swap(job.row_stride, job.col_stride);
    }
    // A few groups to a row would leave the vectors mostly empty, so rows without gaps become one.
    if (job.row_stride == job.cols * job.col_stride) {
        job.cols *= job.rows;
        job.rows = 1;
    }
    converter_.load(job);
    if (batches_.type == dnnl_s32) convert_s32({to, static_cast<size_t>(rows.size * cols.size)});
}

block_dequantizer_t::block_dequantizer_t(const tensor_t &codes, const quantization_t &quantization)
    : codes_(codes), scales_(quantization.scales), zero_points_(quantization.zero_points),
      group_rows_(group_along(-2, codes, quantization)),
      group_cols_(group_along(-1, codes, quantization)),
      flips_parameters_(group_cols_ > 1 &&
                        (quantization.scales.dim(-1) == 1 || quantization.scales.stride(-2) == 1)),
      in_registers_(simd::coded_rows_for(codes.type)) {}

int64_t block_dequantizer_t::scratch_bytes(int64_t rows, int64_t cols) const {
    // A block may start and end within a group, and so touch two more than it holds whole.
    const int64_t row_groups = rows / group_rows_ + 2;
    const int64_t col_groups = cols / group_cols_ + 2;
    constexpr int64_t floats_per_group = 3; // A scale, a zero point, and either on its way in.
    return bytes_of(dnnl_f32, floats_per_group * row_groups * col_groups);
}

simd::grouped_t block_dequantizer_t::load_parameters(const frame_t &frame, int64_t matrix,
                                                     range_t rows, range_t cols, bool flips,
                                                     std::byte *scratch) const {
    const range_t row_groups = groups_of(rows, group_rows_);
    const range_t col_groups = groups_of(cols, group_cols_);
    const int64_t count = row_groups.size * col_groups.size;
    auto *scales = reinterpret_cast<float *>(scratch);
    float *zero_points = scales + count;
    float *spare = zero_points + count;
    scales_.load(frame, matrix, row_groups, col_groups, flips, scales, spare);
    if (zero_points_)
        zero_points_->load(frame, matrix, row_groups, col_groups, flips, zero_points, spare);
    else
        std::fill_n(zero_points, count, 0.0F);
    return {.scales = scales,
            .zero_points = zero_points,
            .row_step = flips ? 1 : col_groups.size,
            .col_step = flips ? row_groups.size : 1,
            .rows = group_rows_,
            .cols = group_cols_,
            .row_phase = rows.begin % group_rows_,
            .col_phase = cols.begin % group_cols_};
}

void block_dequantizer_t::decode(const frame_t &frame, int64_t matrix, range_t rows, range_t cols,
                                 tile_t block, std::byte *scratch) const {
    codes_.converter().dequantize(
        codes_.transfer(frame, matrix, rows, cols, block),
        load_parameters(frame, matrix, rows, cols, flips_parameters_, scratch));
}

bool block_dequantizer_t::can_multiply(int64_t panel_cols) const {
    return codes_.has_plain_rows() && group_rows_ == 1 && group_cols_ % panel_cols == 0;
}

void block_dequantizer_t::multiply(const frame_t &frame, int64_t matrix, range_t rows, range_t cols,
                                   const simd::product_t &product, std::byte *scratch) const {
    const simd::grouped_t groups = load_parameters(frame, matrix, rows, cols, true, scratch);
    // The microkernel prefetches the next block's codes, and knows nothing of its parameters.
    const range_t next_rows = {rows.end(), rows.size};
    scales_.prefetch(frame, matrix, next_rows);
    if (zero_points_) zero_points_->prefetch(frame, matrix, next_rows);
    in_registers_(codes_.transfer(frame, matrix, rows, cols, {}), groups, product);
}

} // namespace graft
