#include "kernels/matmul/weights_packer.hpp"

namespace graft {
namespace {

/// A task packs the columns of one block of B.
constexpr int64_t task_cols = usual_nc;
/// Floats go through a buffer in L1, so many rows at a time.
constexpr int64_t band_rows = 64;

} // namespace

tensor_t weights_packer_t::packed_batches(const tensor_t &weights) {
    tensor_t packed{weights.type, weights.dims};
    packed.dims.back() = round_up(weights.dim(-1), panel_cols());
    packed.dims[packed.rank() - 2] = packed_depth(weights.type, weights.dim(-2));
    packed.strides = dense_strides(packed.dims);
    return packed.batches();
}

void weights_packer_t::describe(signature_t &signature) const {
    signature.insert(signature.end(), {static_cast<int64_t>(kind_t::MatMul), nr_});
}

int64_t weights_packer_t::packed_bytes() const {
    const int64_t matrix_elements =
        packed_depth(weights_.type, weights_.dim(-2)) * round_up(weights_.dim(-1), nr_);
    return bytes_of(weights_.type, weights_.batches().size() * matrix_elements);
}

int64_t weights_packer_t::tasks() const {
    return weights_.batches().size() * ceil_div(weights_.dim(-1), task_cols);
}

void weights_packer_t::pack(const frame_t &frame, std::byte *packed, int64_t task) const {
    const matrix_t matrix = matrix_t::of(weights_);
    const data_type_t type = matrix.type;
    const int64_t tasks_per_matrix = ceil_div(matrix.cols, task_cols);
    const int64_t batch = task / tasks_per_matrix;
    const range_t cols = range_t::block(task % tasks_per_matrix, task_cols, matrix.cols);

    // `source` and `target` are where the task's columns start, in elements of the weights and of
    // their packed form.
    const tensor_t batches = weights_.batches();
    const int64_t source =
        offset_of(batch, batches.dims, batches.strides) + cols.begin * matrix.col_stride;
    const int64_t panel_depth = packed_depth(type, matrix.depth);
    const int64_t target = (batch * round_up(matrix.cols, nr_) + cols.begin) * panel_depth;

    if (matrix.is_quantized()) {
        auto *words = reinterpret_cast<uint32_t *>(packed + bytes_of(type, target));
        const int64_t panel_words = panel_depth * nr_ * bits_of(type) / 32;
        code_packer_t(matrix).pack(frame.at(weights_), source, matrix.depth, cols.size, words,
                                   panel_words);
        return;
    }

    const panel_packer_t to_panels(matrix);
    const simd::converter_t converter = simd::converter_for(type);
    alignas(cache_line) float panels[task_cols * band_rows];
    for (int64_t k = 0; k < matrix.depth; k += band_rows) {
        const int64_t rows = std::min(band_rows, matrix.depth - k);
        const int64_t panel_floats = rows * nr_;
        const std::byte *corner =
            frame.at(weights_) + bytes_of(type, source + k * matrix.depth_stride);
        to_panels.pack(corner, rows, cols.size, panels, panel_floats);
        // Each panel's band is one row of the transfer.
        converter.store({.data = packed + bytes_of(type, target + k * nr_),
                         .row_stride = panel_depth * nr_,
                         .col_stride = 1,
                         .floats = panels,
                         .floats_stride = panel_floats,
                         .rows = ceil_div(cols.size, nr_),
                         .cols = panel_floats});
    }
}

} // namespace graft
