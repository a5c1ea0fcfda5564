#include "kernels/matmul/weights_packer.hpp"

namespace graft {
namespace {

/// A task packs this many columns, so many rows at a time.
constexpr int64_t task_cols = 64, band = 64;

} // namespace

weights_packer_t::weights_packer_t(const tensor_t &weights)
    : weights_(weights), batches_(weights.sliced(-1).sliced(-1)), matrix_(matrix_t::of(weights)),
      panel_cols_(panel_cols()), to_panels_(matrix_),
      converter_(simd::converter_for(weights.type)) {}

tensor_t weights_packer_t::packed_batches(const tensor_t &weights) {
    tensor_t packed{weights.type, weights.dims};
    packed.dims.back() = round_up(weights.dim(-1), panel_cols());
    packed.dims[packed.rank() - 2] = packed_depth(weights.type, weights.dim(-2));
    packed.strides = dense_strides(packed.dims);
    return packed.sliced(-1).sliced(-1);
}

void weights_packer_t::describe(signature_t &signature) const {
    signature.insert(signature.end(), {static_cast<int64_t>(kind_t::MatMul), panel_cols_});
}

int64_t weights_packer_t::packed_bytes() const {
    return bytes_of(matrix_.type, batches_.size() * packed_depth(matrix_.type, matrix_.depth) *
                                      round_up(matrix_.cols, panel_cols_));
}

int64_t weights_packer_t::tasks() const {
    return batches_.size() * ceil_div(matrix_.cols, task_cols);
}

void weights_packer_t::pack(const frame_t &frame, std::byte *packed, int64_t task) const {
    const auto &[type, depth, all_cols, depth_stride, col_stride] = matrix_;
    const int64_t tasks_per_matrix = ceil_div(all_cols, task_cols), batch = task / tasks_per_matrix;
    const range_t cols = range_t::block(task % tasks_per_matrix, task_cols, all_cols);
    const int64_t source =
        offset_of(batch, batches_.dims, batches_.strides) + cols.begin * col_stride;
    const int64_t target =
        (batch * round_up(all_cols, panel_cols_) + cols.begin) * packed_depth(type, depth);

    if (matrix_.is_quantized()) {
        code_packer_t(matrix_).pack(frame.at(weights_), source, depth, cols.size,
                                    reinterpret_cast<uint32_t *>(packed + bytes_of(type, target)),
                                    packed_depth(type, depth) * panel_cols_ * bits_of(type) / 32);
        return;
    }

    alignas(cache_line) float panels[task_cols * band];
    for (int64_t k = 0; k < depth; k += band) {
        const int64_t rows = std::min(band, depth - k), panel_size = rows * panel_cols_;
        to_panels_.pack(frame.at(weights_) + bytes_of(type, source + k * depth_stride), rows,
                        cols.size, panels, panel_size);
        converter_.store({packed + bytes_of(type, target + k * panel_cols_),
                          packed_depth(type, depth) * panel_cols_, 1, panels, panel_size,
                          ceil_div(cols.size, panel_cols_), panel_size});
    }
}

} // namespace graft
