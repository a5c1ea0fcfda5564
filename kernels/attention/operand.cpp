#include "kernels/attention/operand.hpp"

namespace graft {

attention_operand_t::attention_operand_t(const tensor_t &tensor,
                                         const std::optional<quantization_t> &quantization,
                                         int64_t depth, int64_t cols, int64_t rows, bool packs,
                                         const machine_t &machine)
    : groups_(tensor.batches()), source_(matrix_t::of(tensor)),
      decodes_columns_(source_.depth_stride < source_.col_stride) {
    // What the packer or the gemm reads: the user's memory, unless it is decoded first.
    matrix_t block = {source_.type, depth, cols, source_.depth_stride, source_.col_stride};
    int64_t decoded_bytes = 0;
    if (quantization) {
        // The dequantizer runs along rows, so it is given the axis with the smaller stride last.
        const auto oriented = [&](const tensor_t &given) {
            return decodes_columns_ ? given.flipped() : given;
        };
        quantization_t parameters = *quantization;
        parameters.rearrange(oriented);
        dequantizer_ = std::make_unique<block_dequantizer_t>(oriented(tensor), parameters);
        const int64_t decoded_rows = decodes_columns_ ? cols : depth;
        decoded_stride_ = decodes_columns_ ? depth : cols;
        const int64_t depth_stride = decodes_columns_ ? 1 : cols;
        const int64_t col_stride = decodes_columns_ ? depth : 1;
        block = {dnnl_f32, depth, cols, depth_stride, col_stride};
        decoded_bytes = bytes_of(dnnl_f32, depth * cols);
        parameter_bytes_ = dequantizer_->scratch_bytes(decoded_rows, decoded_stride_);
    }
    if (packs) {
        packer_.emplace(block);
        gemm_ = gemm_t::resident(gemm_t::route_t::packed, {dnnl_f32, depth, cols});
    } else {
        gemm_ = gemm_t::resident(gemm_t::direct_route(block, rows, machine), block);
    }
    const int64_t gemm_bytes =
        packs ? gemm_.offset(0, round_up(cols, panel_cols())) : gemm_.scratch_bytes();
    decoded_at_ = round_up(gemm_bytes, cache_line);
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
    packer_->pack(corner, block.depth.size, block.cols.size, reinterpret_cast<float *>(scratch),
                  gemm_.panel_stride());
    return scratch;
}

simd::lookahead_t attention_operand_t::lookahead(const frame_t &frame, const block_t &block) const {
    return source_.lookahead(corner_of(frame, block), block.depth.size, block.cols.size);
}

} // namespace graft
