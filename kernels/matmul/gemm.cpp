#include "kernels/matmul/gemm.hpp"

#include <algorithm>

namespace graft {
namespace {

using route_t = gemm_t::route_t;

/// Up to so many rows, a block of B is not used often enough to pay for packing it.
constexpr int64_t few_rows = 2 * mr;

/// With 512-bit vectors, widening 16-bit weights takes the ports that multiply. From so many rows
/// on, it pays to widen a block once instead of once for each strip of MR rows.
constexpr int64_t widening_rows = 8 * mr;

/// KC is a multiple of this, so that a block of A begins on a cache line if its row does.
constexpr int64_t kc_unit = cache_line / sizeof(float);

struct blocking_t {
    int64_t kc;
    int64_t nc;
    bool prefetches_next_block;
};

/// Whether all of B, gaps included, fits in half of L1.
bool is_small(const matrix_t &b, const machine_t &machine) {
    return bytes_of(b.type, b.depth * std::max(b.depth_stride, b.cols)) <= machine.l1_bytes / 2;
}

/// MR rows of A stay in L1 while the panels of B pass through the rest of it. That block of B stays
/// in L2, and leaves a quarter of its room to the tile of C.
int64_t usual_kc(const machine_t &machine) {
    const int64_t by_l1 = machine.l1_floats() * 9 / 16 / mr;
    const int64_t by_l2 = machine.l2_block_floats() * 3 / 4 / usual_nc;
    return std::min(by_l1, by_l2);
}

blocking_t blocking_for(route_t route, const matrix_t &b, int64_t rows, const machine_t &machine) {
    // A run of 1 KiB along a row of B is long enough for the hardware to prefetch it.
    constexpr int64_t long_run = 256;

    if (route == route_t::rows_in_place) {
        if (is_small(b, machine)) return {b.depth, long_run, false};
        // The microkernel walks along eight rows of B at once, and revisits its rows of C in L1.
        return {8, machine.l1_floats() / (rows <= 2 ? 2 : 8), false};
    }
    // These read B just once, and leave it to the hardware to follow its long streams.
    if (route == route_t::dot_products || (route == route_t::packed && rows <= 2))
        return {b.depth, std::max(usual_nc, 4 * panel_cols()), false};
    // The block is in L2 twice: as it came, and packed.
    if (route == route_t::repack && b.col_stride == 1)
        return {machine.l2_block_floats() / 2 / long_run, long_run, true};
    // Few rows wait for memory, and start sooner after a shorter first block.
    return {rows <= few_rows ? usual_kc(machine) * 2 / 3 : usual_kc(machine), usual_nc, true};
}

} // namespace

route_t gemm_t::direct_route(const matrix_t &b, int64_t rows, const machine_t &machine) {
    if (b.is_quantized()) return route_t::repack;
    // A dot product ends in a sum across lanes, which a short one does not make up for.
    const bool suits_dot_products = b.cols <= 4 || rows <= std::min(few_rows, b.depth / 8);
    if (b.depth_stride == 1 && suits_dot_products) return route_t::dot_products;
    if (b.col_stride == 1 && (rows <= few_rows || is_small(b, machine)))
        return route_t::rows_in_place;
    return route_t::repack;
}

gemm_t::gemm_t(route_t route, const matrix_t &b)
    : route_(route), b_(b), typed_(simd::microkernels_for(b.type)),
      f32_(simd::microkernels_for(dnnl_f32)), packer_(b) {
    const int64_t nr = f32_.panel_cols;
    const int64_t panel_depth = packed_depth(b.type, b.depth);
    const bool is_packed = route == route_t::packed;
    panel_stride_ = panel_depth * nr;
    depth_bits_ = bits_of(b.type) * (is_packed ? nr : b.depth_stride);
    col_bits_ = bits_of(b.type) * (is_packed ? panel_depth : b.col_stride);
    kc_ = b.depth;
    nc_ = round_up(b.cols, nr);
}

gemm_t::gemm_t(route_t route, const matrix_t &b, int64_t rows, const machine_t &machine,
               std::shared_ptr<const decoder_t> decoder)
    : gemm_t(route, b) {
    if (decoder) {
        decoder_ = std::move(decoder);
        kc_ = std::min(decoder_->block_depth(rows), round_up(b.depth, kc_unit));
        // Each block prepares its rows of A anew, which shows when there is little else to do.
        // So it is twice as wide there, if that leaves half of L2 free beside it and the next one.
        const bool is_wide = decoder_->decodes_in_registers(rows) &&
                             bytes_of(b.type, kc_ * 2 * usual_nc) <= machine.l2_bytes / 4;
        nc_ = std::min(nc_, is_wide ? 2 * usual_nc : usual_nc);
        prefetches_next_block_ = true;
        return;
    }

    const blocking_t blocking = blocking_for(route, b, rows, machine);
    kc_ = even_block(b.depth, blocking.kc, std::min(blocking.kc, kc_unit));
    nc_ = std::min(nc_, blocking.nc);
    prefetches_next_block_ = blocking.prefetches_next_block;

    const bool has_512_bit_vectors = f32_.lanes >= 16;
    widens_ = route == route_t::packed && b.type != dnnl_f32 && has_512_bit_vectors &&
              rows >= widening_rows;
    // What it copies is then a panel, which is a matrix of NR columns.
    if (widens_)
        packer_ =
            panel_packer_t({.type = b.type, .depth_stride = f32_.panel_cols, .col_stride = 1});
}

gemm_t gemm_t::resident(route_t route, const matrix_t &b) {
    return {route, b};
}

gemm_t gemm_t::blocked(const matrix_t &b, int64_t nc, const machine_t &machine) {
    gemm_t gemm(route_t::packed, b);
    gemm.kc_ = even_block(b.depth, usual_kc(machine), kc_unit);
    gemm.nc_ = even_block(b.cols, nc, gemm.f32_.panel_cols);
    gemm.prefetches_next_block_ = true;
    return gemm;
}

int64_t gemm_t::scratch_bytes() const {
    if (decoder_) return decoder_->scratch_bytes(kc_, nc_);
    if (route_ == route_t::repack || widens_) return bytes_of(dnnl_f32, kc_ * nc_);
    // For the columns after the last whole vector.
    if (route_ == route_t::rows_in_place) return bytes_of(dnnl_f32, kc_ * f32_.panel_cols);
    return 0;
}

void gemm_t::multiply(const gemm_job_t &job, std::byte *scratch) const {
    // The microkernels write whole panels of C.
    GRAFT_ASSERT(round_up(job.cols, f32_.panel_cols) <= job.c_stride);
    GRAFT_ASSERT(is_aligned(scratch, cache_line));
    for_each_block(job, [&](simd::product_t block, int64_t k, int64_t col) {
        if (decoder_) {
            block.a += source_floats(decoder_->arithmetic(), k);
            decoder_->multiply(block, route_ == route_t::packed, job.parameters, k, col, scratch);
        } else {
            block.a += k;
            multiply_block(block, scratch);
        }
    });
}

void gemm_t::for_each_block(
    const gemm_job_t &job,
    function_ref_t<void(const simd::product_t &, int64_t, int64_t)> visit) const {
    GRAFT_ASSERT(job.rows > 0 && job.cols > 0 && job.depth > 0);
    GRAFT_ASSERT(job.first_k + job.depth <= b_.depth);
    const int64_t end_k = job.first_k + job.depth;
    for (int64_t col = 0; col < job.cols; col += nc_) {
        for (int64_t k = job.first_k; k < end_k; k += kc_) {
            const simd::product_t block{.a = job.a,
                                        .a_stride = job.a_stride,
                                        .b = job.b + offset(k, col),
                                        .b_stride = f32_.panel_cols,
                                        .panel_stride = panel_stride_,
                                        .c = job.c + col,
                                        .c_stride = job.c_stride,
                                        .rows = job.rows,
                                        .cols = std::min(nc_, job.cols - col),
                                        .depth = std::min(kc_, end_k - k),
                                        .accumulate = job.accumulate || k > job.first_k,
                                        .ahead = prefetches_next_block_ ? next_block(job, k, col)
                                                                        : job.ahead};
            visit(block, k, col);
        }
    }
}

simd::lookahead_t gemm_t::next_block(const gemm_job_t &job, int64_t k, int64_t col) const {
    const int64_t depth_left = job.first_k + job.depth - (k + kc_);
    const std::byte *corner = job.next_b;
    if (depth_left > 0)
        corner = job.b + offset(k + kc_, col);
    else if (col + nc_ < job.cols)
        corner = job.b + offset(job.first_k, col + nc_);
    if (corner == nullptr) return job.ahead;

    const int64_t depth = std::min(kc_, depth_left > 0 ? depth_left : job.depth);
    const int64_t cols = std::min(nc_, job.cols - col);
    if (route_ != route_t::packed) return b_.lookahead(corner, depth, cols);
    return {.first = corner,
            .runs = ceil_div(cols, f32_.panel_cols),
            .run_bytes = offset(depth, 0),
            .run_stride = offset(0, f32_.panel_cols)};
}

void gemm_t::multiply_block(simd::product_t block, std::byte *scratch) const {
    switch (route_) {
    case route_t::packed:
        if (widens_ && block.rows >= widening_rows) return multiply_through_scratch(block, scratch);
        return typed_.panels(block);
    case route_t::repack: return multiply_through_scratch(block, scratch);
    case route_t::rows_in_place: return multiply_rows_in_place(block, scratch);
    case route_t::dot_products: block.b_stride = b_.col_stride; return typed_.dots(block);
    }
}

/// The microkernel reads whole vectors, so the columns after the last whole one are copied.
void gemm_t::multiply_rows_in_place(simd::product_t block, std::byte *scratch) const {
    const int64_t ragged_cols = block.cols % typed_.lanes;
    const int64_t whole_cols = block.cols - ragged_cols;
    block.cols = whole_cols;
    block.b_stride = b_.depth_stride;
    block.panel_stride = typed_.panel_cols;
    if (whole_cols > 0) typed_.panels(block);
    if (ragged_cols == 0) return;

    block.b = static_cast<const std::byte *>(block.b) + offset(0, whole_cols);
    block.c += whole_cols;
    block.cols = ragged_cols;
    block.ahead = {};
    multiply_through_scratch(block, scratch);
}

/// Copies the block of B into f32 panels first.
void gemm_t::multiply_through_scratch(simd::product_t block, std::byte *scratch) const {
    const int64_t nr = f32_.panel_cols;
    GRAFT_ASSERT(bytes_of(dnnl_f32, block.depth * round_up(block.cols, nr)) <= scratch_bytes());
    auto *panels = reinterpret_cast<float *>(scratch);
    block.b_stride = nr;
    block.panel_stride = block.depth * nr;

    const int64_t cols_at_once = route_ == route_t::packed ? nr : block.cols;
    for (int64_t col = 0; col < block.cols; col += cols_at_once)
        packer_.pack(static_cast<const std::byte *>(block.b) + offset(0, col), block.depth,
                     cols_at_once, panels + col * block.depth, block.panel_stride);
    block.b = panels;
    f32_.panels(block);
}

} // namespace graft
