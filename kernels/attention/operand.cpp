#include "kernels/attention/operand.hpp"

namespace graft {

attention_operand_t::attention_operand_t(const tensor_t &tensor,
                                         const std::optional<quantization_t> &quantization,
                                         const use_t &use, const machine_t &machine)
    : groups_(tensor.batches()), source_(matrix_t::of(tensor)),
      decodes_columns_(source_.depth_stride < source_.col_stride) {
    const int64_t depth = use.depth;
    const int64_t cols = use.cols;
    // What the packer or the gemm reads: the user's memory, unless it is decoded first.
    matrix_t block = {source_.type, depth, cols, source_.depth_stride, source_.col_stride};
    if (quantization && !use.packs && all_begin_on_bytes(groups_)) {
        auto parameters = std::make_shared<code_parameters_t>(source_, *quantization);
        is_like_weights_ = parameters->group() * bits_of(source_.type) % 32 == 0;
        if (is_like_weights_) {
            gemm_ = gemm_t::resident(
                {.route = gemm_route_t::repack, .b = block, .parameters = parameters}, machine);
            parameters_at_ = gemm_.scratch_bytes(use.rows);
            return;
        }
    }

    int64_t decoded_bytes = 0;
    if (quantization) {
        // The dequantizer runs along rows, so it is given the axis with the smaller stride last.
        const auto oriented = [&](const tensor_t &given) {
            return decodes_columns_ ? given.flipped() : given;
        };
        quantization_t parameters = *quantization;
        parameters.rearrange(oriented);
        dequantizer_ = std::make_unique<block_dequantizer_t>(oriented(tensor), parameters);
        folds_into_rows_ =
            !use.packs && !decodes_columns_ && dequantizer_->can_multiply(panel_cols_);
        const int64_t decoded_rows = decodes_columns_ ? cols : depth;
        decoded_stride_ = decodes_columns_ ? depth : cols;
        const int64_t depth_stride = decodes_columns_ ? 1 : cols;
        const int64_t col_stride = decodes_columns_ ? depth : 1;
        block = {dnnl_f32, depth, cols, depth_stride, col_stride};
        decoded_bytes = bytes_of(dnnl_f32, depth * cols);
        parameter_bytes_ = dequantizer_->scratch_bytes(decoded_rows, decoded_stride_);
    }
    int64_t panel_bytes = 0;
    if (use.packs) {
        // The tile of A is f32 in any case. A dot product in bf16 has it rounded, which the
        // declared types have to allow, and one in f32 has its panels widened.
        const bool is_in_bf16 = choose_dot(use.operands).arithmetic == simd::arithmetic_t::bf16;
        const dnnl_fpmath_mode_t fpmath =
            is_in_bf16 ? dnnl_fpmath_mode_bf16 : dnnl_fpmath_mode_strict;
        gemm_ = gemm_t::resident({.route = gemm_route_t::packed,
                                  .b = {dnnl_f32, depth, cols},
                                  .operands = {.fpmath = fpmath}},
                                 machine);
        packer_.emplace(block, &gemm_.dot());
        panel_bytes = gemm_.offset(0, round_up(cols, panel_cols()));
    } else {
        gemm_ = gemm_t::resident(
            {.route = gemm_t::direct_route({.b = block}, use.rows, machine), .b = block}, machine);
    }
    panels_at_ = round_up(gemm_.scratch_bytes(use.rows), cache_line);
    decoded_at_ = panels_at_ + round_up(panel_bytes, cache_line);
    parameters_at_ = decoded_at_ + decoded_bytes;
}

const std::byte *attention_operand_t::corner_of(const frame_t &frame, const block_t &block) const {
    return frame.at(groups_) +
           bytes_of(groups_.type, offset_of(block.group, groups_.dims, groups_.strides)) +
           source_.offset(block.depth.begin, block.cols.begin);
}

const std::byte *attention_operand_t::stage(const frame_t &frame, const block_t &block,
                                            std::byte *scratch) const {
    const std::byte *corner = dequantizer_ ? scratch + decoded_at_ : corner_of(frame, block);
    if (dequantizer_) {
        const range_t decoded_rows = decodes_columns_ ? block.cols : block.depth;
        const range_t decoded_cols = decodes_columns_ ? block.depth : block.cols;
        auto *decoded = reinterpret_cast<float *>(scratch + decoded_at_);
        dequantizer_->decode(frame, block.group, decoded_rows, decoded_cols,
                             {decoded, decoded_stride_}, scratch + parameters_at_);
    }
    if (!packer_) return corner;
    packer_->pack(corner, 0, block.depth.size, block.cols.size, scratch + panels_at_,
                  gemm_.layout().panel_elements());
    return scratch + panels_at_;
}

/// The microkernel decodes in registers for so few rows only, so more take turns.
void attention_operand_t::multiply_as_weights(const frame_t &frame, const block_t &part,
                                              gemm_job_t job, std::byte *scratch) const {
    job.b = corner_of(frame, part);
    job.place = {.frame = &frame,
                 .matrix = part.group,
                 .first_k = part.depth.begin,
                 .first_col = part.cols.begin};
    const int64_t turns = ceil_div(job.rows, simd::codes_t::few_rows);
    for (int64_t turn = 0; turn < turns; ++turn) {
        const range_t rows = range_t::block(turn, simd::codes_t::few_rows, job.rows);
        gemm_job_t own = job;
        own.a.data = static_cast<const std::byte *>(job.a.data) + rows.begin * job.a.stride;
        own.c += rows.begin * job.c_stride;
        own.rows = rows.size;
        own.ahead = job.ahead.part(turn, turns);
        gemm_.multiply(own, scratch);
    }
}

void attention_operand_t::multiply(const frame_t &frame, const block_t &block, const block_t &part,
                                   const std::byte *&staged, gemm_job_t job,
                                   std::byte *scratch) const {
    job.depth = part.depth.size;
    job.cols = part.cols.size;
    if (is_like_weights_) return multiply_as_weights(frame, part, job, scratch);
    if (folds_into_rows_ && part.cols.begin % panel_cols_ == 0 && job.cols % panel_cols_ == 0) {
        const simd::product_t product{.a = static_cast<const std::byte *>(job.a.data),
                                      .a_stride = job.a.stride,
                                      .c = job.c,
                                      .c_stride = job.c_stride,
                                      .rows = job.rows,
                                      .cols = job.cols,
                                      .depth = job.depth,
                                      .accumulate = job.accumulate,
                                      .ahead = job.ahead};
        return dequantizer_->multiply(frame, part.group, part.depth, part.cols, product,
                                      scratch + parameters_at_);
    }
    if (staged == nullptr) staged = stage(frame, block, scratch);
    job.b = staged +
            gemm_.offset(part.depth.begin - block.depth.begin, part.cols.begin - block.cols.begin);
    gemm_.multiply(job, scratch);
}

simd::lookahead_t attention_operand_t::lookahead(const frame_t &frame, const block_t &block) const {
    return source_.lookahead(corner_of(frame, block), block.depth.size, block.cols.size);
}

} // namespace graft
