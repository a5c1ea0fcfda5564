// The running half of gemm_t.
#include "kernels/matmul/gemm.hpp"

#include <algorithm>

namespace graft {

void gemm_t::multiply(const gemm_job_t &job, std::byte *scratch) const {
    // The microkernels write whole panels of C.
    GRAFT_ASSERT(job.finish != nullptr || round_up(job.cols, panel_cols_) <= job.c_stride);
    GRAFT_ASSERT((job.finish != nullptr) == (finisher_ != nullptr));
    GRAFT_ASSERT(is_aligned(scratch, cache_line));
    for_each_block(job, [&](const simd::product_t &product, int64_t k, int64_t col) {
        block_t block{.job = job, .product = product, .k = k, .col = col, .scratch = scratch};
        simd::codes_t codes;
        if (parameters_) {
            codes = codes_of(block);
            block.product.codes = &codes;
        }
        simd::finish_t finish{};
        if (job.register_finish != nullptr && k + product.depth == job.first_k + job.depth) {
            finish = job.register_finish->from(0, col);
            block.product.finish = &finish;
        }
        multiply_block(block);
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
            const simd::product_t block{.b = job.b + layout_.header_bytes + offset(k, col),
                                        .b_stride = panel_cols_,
                                        .panel_stride = panel_stride_,
                                        .c = job.c == nullptr ? nullptr : job.c + col,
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
        corner = job.b + layout_.header_bytes + offset(k + kc_, col);
    else if (col + nc_ < job.cols)
        corner = job.b + offset(job.first_k, col + nc_);
    if (corner == nullptr) return job.ahead;

    const int64_t depth = std::min(kc_, depth_left > 0 ? depth_left : job.depth);
    const int64_t cols = std::min(nc_, job.cols - col);
    if (route_ != gemm_route_t::packed) return b_.lookahead(corner, depth, cols);
    // The first block of some columns brings their headers along.
    return {.first = corner,
            .runs = ceil_div(cols, panel_cols_),
            .run_bytes = offset(depth, 0) + (depth_left > 0 ? 0 : layout_.header_bytes),
            .run_stride = layout_.panel_bytes};
}

void gemm_t::multiply_block(block_t &block) const {
    switch (route_) {
    case gemm_route_t::packed:
        if (widens_ && block.product.rows >= widening_rows) return multiply_through_scratch(block);
        return run_microkernel(dot_->panels, block);
    case gemm_route_t::repack: return multiply_through_scratch(block);
    case gemm_route_t::rows_in_place: return multiply_rows_in_place(block);
    case gemm_route_t::dot_products:
        block.product.b_stride = b_.col_stride;
        return run_microkernel(dot_->columns, block);
    }
}

simd::codes_t gemm_t::codes_of(const block_t &block) const {
    const gemm_job_t &job = block.job;
    simd::codes_t codes;
    if (layout_.header_bytes > 0) {
        codes = parameters_->in_headers(job.b + offset(0, block.col), layout_.panel_bytes, block.k);
    } else {
        codes = parameters_->staged(job.place, {block.k, block.product.depth},
                                    {block.col, block.product.cols},
                                    block.scratch + scratch_.parameters);
    }
    codes.shift = shift_of_codes(b_.type, dot_->weights);
    codes.scratch = reinterpret_cast<float *>(block.scratch + scratch_.decoded);
    return codes;
}

/// The microkernel reads whole vectors, so the columns after the last whole one are copied.
void gemm_t::multiply_rows_in_place(block_t &block) const {
    simd::product_t &product = block.product;
    const int64_t lanes = panel_cols_ / 2;
    const int64_t ragged_cols = product.cols & (lanes - 1);
    const int64_t whole_cols = product.cols - ragged_cols;
    product.cols = whole_cols;
    product.b_stride = b_.depth_stride;
    product.panel_stride = panel_cols_;
    if (whole_cols > 0) run_microkernel(dot_->panels, block);
    if (ragged_cols == 0) return;

    product.b = static_cast<const std::byte *>(product.b) + offset(0, whole_cols);
    product.c += whole_cols;
    product.cols = ragged_cols;
    product.ahead = {};
    simd::finish_t finish{};
    if (product.finish != nullptr) {
        finish = product.finish->from(0, whole_cols);
        product.finish = &finish;
    }
    multiply_through_scratch(block);
}

/// Copies the block of B into panels first.
void gemm_t::multiply_through_scratch(block_t &block) const {
    simd::product_t &product = block.product;
    const int64_t depth_unit = parameters_ ? simd::source_block_depth : dot_->step_depth();
    const int64_t panel_rows = round_up(product.depth, depth_unit) / dot_->kr;
    auto *panels = reinterpret_cast<uint32_t *>(block.scratch);
    GRAFT_ASSERT(bytes_of(dnnl_f32, panel_rows * round_up(product.cols, panel_cols_)) <=
                 scratch_.parameters);
    product.b_stride = panel_cols_;
    product.panel_stride = panel_rows * panel_cols_;

    const int64_t cols_at_once = route_ == gemm_route_t::packed ? panel_cols_ : product.cols;
    for (int64_t col = 0; col < product.cols; col += cols_at_once)
        packer_.pack(static_cast<const std::byte *>(product.b) + offset(0, col), 0, product.depth,
                     cols_at_once, panels + col * panel_rows, product.panel_stride);
    product.b = panels;
    run_microkernel(scratch_dot_->panels, block);
}

void gemm_t::run_microkernel(void (*microkernel)(const simd::product_t &), block_t &block) const {
    if (band_rows_ > 0) return run_in_bands(microkernel, block);
    stager_.point_at(block.job.a, 0, block.k, block.product);
    microkernel(block.product);
}

/// A packed B has its column sums in its headers. Otherwise each block adds its own.
simd::code_sums_t gemm_t::sum_columns(const block_t &block) const {
    simd::code_sums_t sums{.depth = static_cast<int32_t>(b_.depth),
                           .source_shift =
                               shift_of_codes(source_type_, simd::type_of_codes(dot_->source)),
                           .weights_shift = shift_of_codes(b_.type, dot_->weights)};
    if (route_ == gemm_route_t::packed) {
        sums.of_columns = reinterpret_cast<const int32_t *>(block.job.b + offset(0, block.col));
        sums.panel_stride = panel_stride_;
        return sums;
    }
    const simd::product_t &product = block.product;
    auto *of_columns = reinterpret_cast<int32_t *>(block.scratch + scratch_.column_sums);
    if (block.k == 0) std::fill_n(of_columns, nc_, 0);
    const auto *panel = static_cast<const uint32_t *>(product.b);
    const simd::word_panels_t words = simd::word_panels_for(8, dot_->span);
    for (int64_t col = 0; col < product.cols; col += panel_cols_, panel += product.panel_stride)
        words.add_columns(panel, ceil_div(product.depth, dot_->kr), dot_->weights == dnnl_s8,
                          of_columns + col);
    sums.of_columns = of_columns;
    sums.panel_stride = panel_cols_;
    return sums;
}

/// Each band is staged, multiplied and, after the last block of K, finished while it is in L1.
void gemm_t::run_in_bands(void (*microkernel)(const simd::product_t &),
                          const block_t &block) const {
    const gemm_job_t &job = block.job;
    const bool is_first = block.k == job.first_k;
    const bool is_last = block.k + block.product.depth == job.first_k + job.depth;
    auto *const own_sums = reinterpret_cast<float *>(block.scratch + scratch_.end);
    int32_t *row_sums = nullptr;
    if (sums_rows_) {
        row_sums = reinterpret_cast<int32_t *>(own_sums + job.rows * nc_);
        if (is_first) std::fill_n(row_sums, job.rows, 0);
    }
    simd::code_sums_t code_sums{};
    if (has_exact_sums()) code_sums = sum_columns(block);

    // Bands of equal height, except that a matrix unit has to be set up anew for another.
    const int64_t unit = dot_->is_matrix_unit() ? dot_->mr : dot_->span;
    const int64_t bands = ceil_div(job.rows, band_rows_);
    int64_t row = 0;
    for (int64_t band = 0; band < bands; ++band) {
        simd::product_t product = block.product;
        product.rows =
            std::min(round_up(ceil_div(job.rows - row, bands - band), unit), job.rows - row);
        product.ahead = product.ahead.part(band, bands);
        if (job.finish == nullptr) {
            product.c += row * product.c_stride;
        } else {
            // Sums that no further block adds to can all use the same lines.
            product.c = is_first && is_last ? own_sums : own_sums + row * nc_;
            product.c_stride = nc_;
        }
        int32_t *const own_row_sums = sums_rows_ ? row_sums + row : nullptr;
        stager_.stage(job.a, row, block.k, product, block.scratch + scratch_.band, own_row_sums);

        if (job.finish != nullptr && is_last) {
            code_sums.of_rows = own_row_sums;
            run_and_finish(microkernel, product,
                           {.data = product.c,
                            .stride = nc_,
                            .first_row = row,
                            .first_col = block.col,
                            .rows = product.rows,
                            .cols = product.cols,
                            .codes = has_exact_sums() ? &code_sums : nullptr},
                           *job.finish);
        } else {
            microkernel(product);
        }
        row += product.rows;
    }
}

/// A microkernel that finishes takes the whole panels. A pass of its own follows for the rest.
void gemm_t::run_and_finish(void (*microkernel)(const simd::product_t &),
                            const simd::product_t &product, const simd::sums_t &sums,
                            const simd::narrow_finish_t &finish) const {
    const int64_t whole_cols =
        dot_->finishing == nullptr ? 0 : product.cols / panel_cols_ * panel_cols_;
    simd::product_t part = product;
    simd::sums_t rest = sums;
    part.cols = whole_cols;
    if (whole_cols > 0) dot_->finishing(part, sums, finish);
    if (whole_cols == product.cols) return;

    const int64_t whole_panels = whole_cols / panel_cols_;
    simd::code_sums_t codes{};
    if (whole_panels > 0) {
        part.b = static_cast<const uint32_t *>(part.b) + whole_panels * part.panel_stride;
        part.c += whole_cols;
        part.ahead = {};
        rest.data += whole_cols;
        rest.first_col += whole_cols;
    }
    if (sums.codes != nullptr) {
        codes = *sums.codes;
        codes.of_columns += whole_panels * codes.panel_stride;
        rest.codes = &codes;
    }
    part.cols = rest.cols = product.cols - whole_cols;
    microkernel(part);
    finisher_(rest, finish);
}

} // namespace graft
