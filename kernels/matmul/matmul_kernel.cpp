// The execute half of matmul_kernel_t.
#include "kernels/matmul/matmul_kernel.hpp"

#include <algorithm>

namespace graft {
namespace {

void add_tile(const tile_t &term, const tile_t &sum, int64_t rows, int64_t cols) {
    for (int64_t row = 0; row < rows; ++row) {
        float *sums = sum.data + row * sum.stride;
        const float *terms = term.data + row * term.stride;
#pragma omp simd
        for (int64_t col = 0; col < cols; ++col)
            sums[col] += terms[col];
    }
}

} // namespace

void matmul_kernel_t::execute_impl(const call_t &call) const {
    // A queued fetch has not run yet, so both variants are issued and the frame picks one.
    const bool fetches = fetch_packed(call);
    for (const variant_t *variant : {&cached_, &direct_}) {
        if (variant == &cached_ && !fetches) continue;
        const auto applies = [variant, fetches](const frame_t &frame) {
            return variant->is_packed == (fetches && frame.has_packed());
        };
        const tiling_t &tiling = variant->tiling;
        call.parallel_for_if(applies, tiling.loop().split,
                             [this, variant](const frame_t &frame, int64_t task, int worker) {
                                 multiply(*variant, frame, task,
                                          {variant->tiling.loop().split, task, worker});
                             });
        if (tiling.k_parts() == 1) continue;
        call.parallel_for_if(applies, tiling.reduction().split,
                             [this, variant](const frame_t &frame, int64_t tile, int worker) {
                                 add_up_parts(*variant, frame, tile, worker);
                             });
    }
}

/// Weight number `index`, at k = 0 and the first of the columns.
const std::byte *matmul_kernel_t::weights_at(const variant_t &variant, const frame_t &frame,
                                             size_t index,
                                             const tiling_t::tile_range_t &range) const {
    const weights_t &weights = weights_[index];
    const std::byte *matrix =
        variant.is_packed ? frame.packed[first_packed_ + index]->data() : frame.at(weights.origin);
    if (batches_) {
        const auto offset_by = [&](const dims_t &strides) {
            return offset_of(range.batch, batches_->dims, strides);
        };
        matrix += variant.is_packed
                      ? offset_by(batches_->packed_strides[index]) * weights.packed_matrix_bytes
                      : bytes_of(weights.type, offset_by(batches_->weight_strides[index]));
    }
    return matrix + variant.gemms[index].offset(0, range.cols.begin);
}

/// The slot is the worker, or with split-K the task.
matmul_kernel_t::tiles_t matmul_kernel_t::tiles_at(const variant_t &variant, const frame_t &frame,
                                                   int64_t slot) const {
    float *first = variant.tiling.k_parts() > 1
                       ? partial_tiles_.in<float>(frame.scratch, slot)
                       : tiles_.in<float>(frame.scratch, static_cast<int>(slot));
    tiles_t tiles{};
    for (size_t i = 0; i < weights_.size(); ++i)
        tiles[i] = {first + i * variant.tiling.tile_floats(), variant.tiling.tile_stride()};
    return tiles;
}

/// A block of the worker's own share of the packed tensor that is likely to be read next.
simd::lookahead_t matmul_kernel_t::opening_of_next_kernel(const variant_t &variant,
                                                          const frame_t &frame,
                                                          const turn_t &turn) {
    const int64_t share = std::ssize(frame.upcoming) / turn.workers;
    return {.first = frame.upcoming.data() + turn.worker * share,
            .runs = 1,
            .run_bytes = std::min(share, variant.gemms[0].opening_bytes())};
}

void matmul_kernel_t::multiply(const variant_t &variant, const frame_t &frame, int64_t task,
                               const turn_t &turn) const {
    const tiling_t &tiling = variant.tiling;
    const int worker = turn.worker;
    const bool splits_k = tiling.k_parts() > 1;
    const int64_t tile = splits_k ? task / tiling.k_parts() : task;
    const range_t k_range = splits_k ? tiling.k_part(task % tiling.k_parts()) : range_t{0, depth_};
    const tiling_t::tile_range_t range = tiling.tile(tile);
    GRAFT_ASSERT(range.rows.size <= tiling.tile_rows() && range.cols.begin % panel_cols() == 0);

    if (turn.workers > 1) epilogue_.prefetch_vectors(frame, range.cols);
    const tiles_t tiles = tiles_at(variant, frame, splits_k ? task : worker);
    const std::byte *source = frame.at(source_) + range.rows.begin * source_stride_;
    if (batches_)
        source += offset_of(range.batch, batches_->dims, batches_->source_strides) *
                  source_element_bytes_;
    const bool has_runs = k_range.size > max_single_run && !source_quantization_;
    const int64_t run = has_runs ? run_depth : k_range.size;
    const bool knows_next_kernel = variant.is_packed && !frame.upcoming.empty();

    for (size_t i = 0; i < weights_.size(); ++i) {
        // What this worker reads next: the other weight, the next tile's, or the next kernel's.
        const std::byte *next_b = nullptr;
        simd::lookahead_t next_kernel;
        if (i + 1 < weights_.size())
            next_b = weights_at(variant, frame, i + 1, range) +
                     variant.gemms[i + 1].offset(k_range.begin, 0);
        else if (turn.is_last && knows_next_kernel)
            next_kernel = opening_of_next_kernel(variant, frame, turn);
        else if (!turn.is_last && !splits_k)
            next_b = weights_at(variant, frame, 0, tiling.tile(tile + 1));

        const auto multiply_run = [&](int64_t first_k, const tile_t &sums) {
            const gemm_job_t job{.a = {.data = source, .stride = source_stride_},
                                 .b = weights_at(variant, frame, i, range),
                                 .c = sums.data,
                                 .c_stride = sums.stride,
                                 .rows = range.rows.size,
                                 .cols = range.cols.size,
                                 .depth = std::min(run, k_range.end() - first_k),
                                 .first_k = first_k,
                                 .next_b = next_b,
                                 .ahead = next_kernel,
                                 .place = {.frame = &frame, .first_col = range.cols.begin}};
            const int64_t first_row = range.batch * rows_ + range.rows.begin;
            if (has_finishing_pass_) return multiply_and_finish(variant, i, job, first_row, worker);
            if (variant.finishes_in_registers)
                return multiply_into_result(variant, job, first_row, worker);
            variant.gemms[i].multiply(job, gemm_scratch_.in(frame.scratch, worker));
        };
        multiply_run(k_range.begin, tiles[i]);
        for (int64_t k = k_range.begin + run; k < k_range.end(); k += run) {
            const tile_t term{run_tile_.in<float>(frame.scratch, worker), tiles[i].stride};
            multiply_run(k, term);
            add_tile(term, tiles[i], range.rows.size, range.cols.size);
        }
    }
    const bool is_stored = variant.finishes_in_registers || (finishing_ && has_finishing_pass_);
    if (!splits_k && !is_stored) run_epilogue(frame, worker, range, tiles);
}

/// Takes the sums to the result, or without `finishing_` to the numbers that they stand for, in the
/// job's C. `first_row` counts through the batches.
void matmul_kernel_t::multiply_and_finish(const variant_t &variant, size_t index, gemm_job_t job,
                                          int64_t first_row, int worker) const {
    const frame_t &frame = *job.place.frame;
    simd::narrow_finish_t finish{.out = {.data = reinterpret_cast<std::byte *>(job.c),
                                         .stride = bytes_of(dnnl_f32, job.c_stride)}};
    if (source_quantization_) {
        // There is one group, so the panels of its parameters are plain vectors.
        const simd::codes_t columns = weights_[index].parameters->staged(
            job.place, {0, depth_}, {0, job.cols}, column_parameters_.in(frame.scratch, worker));
        finish.scales = reinterpret_cast<const float *>(columns.scales.data);
        finish.zero_points = reinterpret_cast<const float *>(columns.zero_points.data);
        finish.source = load_tensor_scale(frame, *source_quantization_);
    }
    if (finishing_) {
        finishing_->describe(frame, first_row, job.place.first_col, finish);
        finish.bias = load_bias(job, worker);
    }
    job.finish = &finish;
    variant.gemms[index].multiply(job, gemm_scratch_.in(frame.scratch, worker));
}

void matmul_kernel_t::multiply_into_result(const variant_t &variant, gemm_job_t job,
                                           int64_t first_row, int worker) const {
    const frame_t &frame = *job.place.frame;
    const simd::finish_t finish =
        finishing_->in(frame, first_row, job.place.first_col, load_bias(job, worker));
    job.register_finish = &finish;
    variant.gemms[0].multiply(job, gemm_scratch_.in(frame.scratch, worker));
}

/// Of the job's columns, in f32 and filled up to a whole panel. Without one it is all zeros.
const float *matmul_kernel_t::load_bias(const gemm_job_t &job, int worker) const {
    const frame_t &frame = *job.place.frame;
    auto *bias = bias_.in<float>(frame.scratch, worker);
    const std::optional<tensor_t> &given = finishing_->bias;
    std::fill(bias + (given ? job.cols : 0), bias + job.c_stride, 0.0F);
    if (!given) return bias;
    const int64_t first = job.place.first_col * given->stride(0);
    bias_converter_.load({.data = frame.at(*given) + bytes_of(given->type, first),
                          .col_stride = given->stride(0),
                          .floats = bias,
                          .rows = 1,
                          .cols = job.cols});
    return bias;
}

/// Always in the order of K, so that the result does not depend on who ran which part.
void matmul_kernel_t::add_up_parts(const variant_t &variant, const frame_t &frame, int64_t tile,
                                   int worker) const {
    const int64_t parts = variant.tiling.k_parts();
    const tiling_t::tile_range_t range = variant.tiling.tile(tile);
    const tiles_t sums = tiles_at(variant, frame, tile * parts);
    for (int64_t part = 1; part < parts; ++part) {
        const tiles_t terms = tiles_at(variant, frame, tile * parts + part);
        for (size_t i = 0; i < weights_.size(); ++i)
            add_tile(terms[i], sums[i], range.rows.size, range.cols.size);
    }
    run_epilogue(frame, worker, range, sums);
}

void matmul_kernel_t::run_epilogue(const frame_t &frame, int worker,
                                   const tiling_t::tile_range_t &range,
                                   const tiles_t &tiles) const {
    const range_t rows = {range.batch * rows_ + range.rows.begin, range.rows.size};
    epilogue_.run(frame, epilogue_scratch_.in(frame.scratch, worker), rows, range.cols, tiles);
}

} // namespace graft
