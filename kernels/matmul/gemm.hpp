// The loops around the microkernels: C (+)= A B on one thread, in blocks that fit its caches.
#pragma once

#include "graph/tensor.hpp"
#include "kernels/simd/convert.hpp"
#include "kernels/simd/microkernels.hpp"

namespace graft {

/// A right operand [depth, cols] as it lies in memory.
struct matrix_t {
    data_type_t type = dnnl_f32;
    int64_t depth = 0;
    int64_t cols = 0;
    int64_t depth_stride = 0;
    int64_t col_stride = 0;

    /// Of the last two axes.
    static matrix_t of(const tensor_t &tensor);
};

/// The columns of one panel of packed weights, on this CPU.
int64_t panel_cols();
/// The rows that such a panel takes up, for weights of this depth.
int64_t packed_depth(int64_t depth);

/// Copies a part of a matrix into f32 panels of [depth, panel_cols()], `panel_stride` apart.
/// Columns past the last are zero.
class panel_packer_t {
public:
    panel_packer_t() = default;
    explicit panel_packer_t(const matrix_t &matrix);

    void pack(const std::byte *corner, int64_t depth, int64_t cols, float *panels,
              int64_t panel_stride) const;

private:
    matrix_t matrix_;
    int64_t panel_cols_ = 0;
    simd::converter_t converter_{};
};

struct gemm_job_t {
    const float *a; ///< Its rows are contiguous.
    int64_t a_stride;
    const std::byte *b; ///< At the job's first column, which is the first of a panel.
    float *c;           ///< Its rows are contiguous, and have room for whole panels.
    int64_t c_stride;
    int64_t rows;
    int64_t cols;
    int64_t depth;
    bool accumulate = false;
    const std::byte *next_b = nullptr; ///< Where this thread's next job is likely to start.
    simd::lookahead_t ahead;
};

class gemm_t {
public:
    enum class route_t : uint8_t {
        packed,  ///< B is all in panels already, in its own type.
        repack,  ///< Many rows: B goes through scratch a block at a time, as f32 panels.
        streams, ///< Few rows, and B has contiguous rows: it is read in place, several at once.
        dots,    ///< Few rows, and B has contiguous columns: dot products, in place too.
    };

    /// The fastest way for jobs of so many rows, on a B that is not packed.
    static route_t direct_route(const matrix_t &b, int64_t rows);

    gemm_t() = default;
    gemm_t(route_t route, const matrix_t &b, int64_t rows);
    /// For a B that is in L2 as a whole: a job is one block, which prefetches the job's `ahead`.
    static gemm_t resident(route_t route, const matrix_t &b);

    /// A job is best this wide.
    int64_t block_cols() const { return block_cols_; }
    int64_t scratch_bytes() const;
    /// The bytes from the corner of B to an element. If B is packed, `col` starts a panel.
    int64_t offset(int64_t k, int64_t col) const { return k * depth_bytes_ + col * col_bytes_; }

    void multiply(const gemm_job_t &job, std::byte *scratch) const;

    /// The memory of the first block of a part of B.
    simd::lookahead_t lookahead(const std::byte *corner, int64_t depth, int64_t cols) const;

private:
    void multiply_block(simd::product_t block, std::byte *scratch) const;
    void repack_and_multiply(simd::product_t block, std::byte *scratch) const;

    route_t route_ = route_t::repack;
    matrix_t b_;
    int64_t depth_bytes_ = 0;
    int64_t col_bytes_ = 0;
    int64_t block_depth_ = 0;
    int64_t block_cols_ = 0;
    bool looks_ahead_ = false;
    simd::microkernels_t typed_{}; ///< For B's own type.
    simd::microkernels_t f32_{};
    panel_packer_t packer_;
};

} // namespace graft
