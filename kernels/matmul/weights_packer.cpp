#include "kernels/matmul/weights_packer.hpp"

namespace graft {
namespace {

/// A task packs the columns of one block of B.
constexpr int64_t task_cols = usual_nc;
/// Floats go through a buffer in L1, so many rows at a time.
constexpr int64_t band_rows = 64;

} // namespace

small_vector_t<tensor_t, 1> weights_packer_t::sources() const {
    small_vector_t<tensor_t, 1> tensors;
    if (parameters_) tensors = parameters_->packed_sources();
    tensors.insert(tensors.begin(), weights_);
    return tensors;
}

void weights_packer_t::describe(signature_t &signature) const {
    signature.insert(signature.end(), {static_cast<int64_t>(kind_t::MatMul), panel_cols_});
    layout_.describe(dot_, signature);
}

int64_t weights_packer_t::packed_bytes() const {
    return weights_.batches().size() * ceil_div(weights_.dim(-1), panel_cols_) *
           layout_.panel_bytes;
}

int64_t weights_packer_t::tasks() const {
    return weights_.batches().size() * ceil_div(weights_.dim(-1), task_cols);
}

void weights_packer_t::pack(const frame_t &frame, std::byte *packed, int64_t task) const {
    const matrix_t matrix = matrix_t::of(weights_);
    const int64_t tasks_per_matrix = ceil_div(matrix.cols, task_cols);
    const int64_t batch = task / tasks_per_matrix;
    const range_t cols = range_t::block(task % tasks_per_matrix, task_cols, matrix.cols);

    const tensor_t batches = weights_.batches();
    const int64_t first =
        offset_of(batch, batches.dims, batches.strides) + cols.begin * matrix.col_stride;
    const int64_t first_panel =
        batch * ceil_div(matrix.cols, panel_cols_) + cols.begin / panel_cols_;
    std::byte *panel = packed + first_panel * layout_.panel_bytes;
    if (dot_.kr == 1)
        return pack_floats(frame.at(weights_) + bytes_of(matrix.type, first), cols.size, panel);

    panel_packer_t(matrix, &dot_)
        .pack(frame.at(weights_), first, matrix.depth, cols.size, panel + layout_.header_bytes,
              layout_.panel_elements());
    if (layout_.header_bytes == 0) return;
    for (int64_t col = cols.begin; col < cols.end(); col += panel_cols_) {
        if (parameters_)
            parameters_->pack_header(frame, col, panel);
        else
            layout_.sum_columns(dot_, matrix.depth, panel);
        panel += layout_.panel_bytes;
    }
}

/// Floats keep their type, but are rearranged in f32.
void weights_packer_t::pack_floats(const std::byte *corner, int64_t cols, std::byte *panels) const {
    const matrix_t matrix = matrix_t::of(weights_);
    const panel_packer_t to_panels(matrix);
    const simd::converter_t converter = simd::converter_for(matrix.type);
    alignas(cache_line) float band[task_cols * band_rows];
    for (int64_t k = 0; k < matrix.depth; k += band_rows) {
        const int64_t rows = std::min(band_rows, matrix.depth - k);
        const int64_t panel_floats = rows * panel_cols_;
        to_panels.pack(corner, k * matrix.depth_stride, rows, cols, band, panel_floats);
        // Each panel's band is one row of the transfer.
        converter.store({.data = panels + bytes_of(matrix.type, k * panel_cols_),
                         .row_stride = layout_.panel_elements(),
                         .col_stride = 1,
                         .floats = band,
                         .floats_stride = panel_floats,
                         .rows = ceil_div(cols, panel_cols_),
                         .cols = panel_floats});
    }
}

} // namespace graft
