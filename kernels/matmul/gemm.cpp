#include "kernels/matmul/gemm.hpp"

#include <algorithm>

namespace graft {
namespace {

/// Up to so many rows, a block of B is not used often enough to pay for packing it.
constexpr int64_t few_rows = 12;

/// With 512-bit vectors, widening 16-bit weights takes the ports that multiply. From so many rows
/// on, it pays to widen a block once instead of once for each strip.
constexpr int64_t widening_rows = 48;

struct blocking_t {
    int64_t depth;
    int64_t cols;
    bool looks_ahead;
};

/// Whether all of B, gaps included, fits in L1.
bool is_small(const matrix_t &b) {
    return bytes_of(b.type, b.depth * std::max(b.depth_stride, b.cols)) <= 16 * 1024;
}

blocking_t blocking_for(gemm_t::route_t route, const matrix_t &b, int64_t rows) {
    using enum gemm_t::route_t;
    if (route == streams && is_small(b)) return {b.depth, 256, false};
    // The microkernel then walks along eight rows of B at once.
    if (route == streams) return {8, rows <= 2 ? 4096 : 1024, false};
    // These read B just once, and leave it to the hardware to follow its long streams.
    if (route == dots || (route == packed && rows <= 2))
        return {b.depth, std::max<int64_t>(64, 4 * panel_cols()), false};
    // A block of B and the next one share L2. It is cut to have long runs in the source.
    if (route == repack && b.col_stride == 1) return {128, 256, true};
    return {rows <= few_rows ? 512 : 768, 64, true};
}

} // namespace

gemm_t::route_t gemm_t::direct_route(const matrix_t &b, int64_t rows) {
    if (b.is_quantized()) return route_t::repack;
    // A dot product ends in a sum across lanes, which a short one does not make up for.
    const bool suits_dots = b.cols <= 4 || rows <= std::min(few_rows, b.depth / 8);
    if (b.depth_stride == 1 && suits_dots) return route_t::dots;
    if (b.col_stride == 1 && (rows <= few_rows || is_small(b))) return route_t::streams;
    return route_t::repack;
}

gemm_t::gemm_t(route_t route, const matrix_t &b, int64_t rows,
               std::shared_ptr<const decoder_t> decoder)
    : route_(route), b_(b), typed_(simd::microkernels_for(b.type)),
      f32_(simd::microkernels_for(dnnl_f32)), packer_(b), decoder_(std::move(decoder)) {
    const bool in_panels = route == route_t::packed;
    panel_stride_ = packed_depth(b.type, b.depth) * typed_.panel_cols;
    depth_bits_ = bits_of(b.type) * (in_panels ? typed_.panel_cols : b.depth_stride);
    col_bits_ = bits_of(b.type) * (in_panels ? packed_depth(b.type, b.depth) : b.col_stride);

    const blocking_t blocking =
        decoder_ ? blocking_t{decoder_->block_depth(rows), 64, true} : blocking_for(route, b, rows);
    block_depth_ = decoder_
                       ? std::min(blocking.depth, round_up(b.depth, 16))
                       : even_block(b.depth, blocking.depth, std::min<int64_t>(blocking.depth, 16));
    block_cols_ = std::min(blocking.cols, round_up(b.cols, typed_.panel_cols));
    looks_ahead_ = blocking.looks_ahead;
    widens_ =
        in_panels && !decoder_ && b.type != dnnl_f32 && f32_.lanes >= 16 && rows >= widening_rows;
    if (widens_)
        packer_ =
            panel_packer_t({.type = b.type, .depth_stride = f32_.panel_cols, .col_stride = 1});
}

gemm_t gemm_t::resident(route_t route, const matrix_t &b) {
    gemm_t gemm(route, b, 1);
    gemm.block_depth_ = b.depth;
    gemm.block_cols_ = round_up(b.cols, gemm.typed_.panel_cols);
    gemm.looks_ahead_ = false;
    return gemm;
}

gemm_t gemm_t::blocked(const matrix_t &b, int64_t depth, int64_t cols) {
    gemm_t gemm(route_t::packed, b, few_rows);
    gemm.block_depth_ = even_block(b.depth, depth, 16);
    gemm.block_cols_ = even_block(b.cols, cols, gemm.typed_.panel_cols);
    return gemm;
}

int64_t gemm_t::scratch_bytes() const {
    if (decoder_) return decoder_->scratch_bytes(block_depth_, block_cols_);
    const int64_t cols = route_ == route_t::repack || widens_ ? block_cols_
                         : route_ == route_t::streams         ? f32_.panel_cols
                                                              : 0;
    return bytes_of(dnnl_f32, block_depth_ * cols);
}

void gemm_t::multiply(const gemm_job_t &job, std::byte *scratch) const {
    // The microkernels write whole panels of C.
    GRAFT_ASSERT(round_up(job.cols, f32_.panel_cols) <= job.c_stride);
    GRAFT_ASSERT(is_aligned(scratch, cache_line));
    for_each_block(job, [&](simd::product_t block, int64_t k, int64_t col) {
        block.a += decoder_ ? source_floats(decoder_->arithmetic(), k) : k;
        if (decoder_)
            decoder_->multiply(block, route_ == route_t::packed, job.parameters, k, col, scratch);
        else
            multiply_block(block, scratch);
    });
}

void gemm_t::for_each_block(
    const gemm_job_t &job,
    function_ref_t<void(const simd::product_t &, int64_t, int64_t)> visit) const {
    GRAFT_ASSERT(job.rows > 0 && job.cols > 0 && job.depth > 0);
    GRAFT_ASSERT(job.first_k + job.depth <= b_.depth);
    const int64_t end_k = job.first_k + job.depth;
    for (int64_t col = 0; col < job.cols; col += block_cols_) {
        const int64_t cols = std::min(block_cols_, job.cols - col);
        for (int64_t k = job.first_k; k < end_k; k += block_depth_) {
            const int64_t depth = std::min(block_depth_, end_k - k);
            simd::product_t block{.a = job.a,
                                  .a_stride = job.a_stride,
                                  .b = job.b + offset(k, col),
                                  .b_stride = typed_.panel_cols,
                                  .panel_stride = panel_stride_,
                                  .c = job.c + col,
                                  .c_stride = job.c_stride,
                                  .rows = job.rows,
                                  .cols = cols,
                                  .depth = depth,
                                  .accumulate = job.accumulate || k > job.first_k,
                                  .ahead = job.ahead};
            if (looks_ahead_ && k + depth < end_k) {
                block.ahead = lookahead(job.b + offset(k + depth, col), end_k - k - depth, cols);
            } else if (looks_ahead_) {
                const bool is_last = col + cols == job.cols;
                block.ahead =
                    lookahead(is_last ? job.next_b : job.b + offset(job.first_k, col + cols),
                              job.depth, cols);
            }
            visit(block, k, col);
        }
    }
}

simd::lookahead_t gemm_t::lookahead(const std::byte *corner, int64_t depth, int64_t cols) const {
    if (corner == nullptr) return {};
    depth = std::min(depth, block_depth_);
    if (route_ == route_t::packed)
        return {corner, ceil_div(cols, typed_.panel_cols), offset(depth, 0),
                offset(0, typed_.panel_cols)};
    return b_.lookahead(corner, depth, cols);
}

void gemm_t::multiply_block(simd::product_t block, std::byte *scratch) const {
    switch (route_) {
    case route_t::packed:
        if (widens_ && block.rows >= widening_rows)
            widen_and_multiply(block, scratch);
        else
            typed_.panels(block);
        break;
    case route_t::repack: repack_and_multiply(block, scratch); break;
    case route_t::dots:
        block.b_stride = b_.col_stride;
        typed_.dots(block);
        break;
    case route_t::streams: {
        // The microkernel reads whole vectors, so the columns after the last whole one are copied.
        const int64_t ragged = block.cols % typed_.lanes;
        block.cols -= ragged;
        block.b_stride = b_.depth_stride;
        block.panel_stride = typed_.panel_cols;
        if (block.cols > 0) typed_.panels(block);
        if (ragged == 0) break;
        block.b = static_cast<const std::byte *>(block.b) + offset(0, block.cols);
        block.c += block.cols;
        block.cols = ragged;
        block.ahead = {};
        repack_and_multiply(block, scratch);
        break;
    }
    }
}

void gemm_t::widen_and_multiply(simd::product_t block, std::byte *scratch) const {
    auto *panels = reinterpret_cast<float *>(scratch);
    block.panel_stride = block.depth * f32_.panel_cols;
    for (int64_t col = 0; col < block.cols; col += f32_.panel_cols)
        packer_.pack(static_cast<const std::byte *>(block.b) + offset(0, col), block.depth,
                     f32_.panel_cols, panels + col * block.depth, block.panel_stride);
    block.b = panels;
    f32_.panels(block);
}

void gemm_t::repack_and_multiply(simd::product_t block, std::byte *scratch) const {
    auto *panels = reinterpret_cast<float *>(scratch);
    GRAFT_ASSERT(bytes_of(dnnl_f32, block.depth * round_up(block.cols, f32_.panel_cols)) <=
                 scratch_bytes());
    block.b_stride = f32_.panel_cols;
    block.panel_stride = block.depth * f32_.panel_cols;
    packer_.pack(static_cast<const std::byte *>(block.b), block.depth, block.cols, panels,
                 block.panel_stride);
    block.b = panels;
    f32_.panels(block);
}

} // namespace graft
