// The loops around the microkernels: C (+)= A B on one thread, in blocks that fit its caches.
#pragma once

#include "kernels/matmul/decoder.hpp"
#include "kernels/simd/microkernels.hpp"

namespace graft {

struct gemm_job_t {
    const float *a; ///< Its rows are contiguous.
    int64_t a_stride;
    const std::byte *b; ///< At the job's first column, which is the first of a panel.
    float *c;           ///< Its rows are contiguous, and have room for whole panels.
    int64_t c_stride;
    int64_t rows;
    int64_t cols;
    int64_t depth;
    int64_t first_k = 0; ///< Where the job's `depth` begins. A and B point at k = 0.
    bool accumulate = false;
    const std::byte *next_b = nullptr; ///< Where this thread's next job is likely to start.
    simd::lookahead_t ahead;
    parameters_t parameters; ///< Of a quantized B.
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
    /// A quantized B comes with its decoder, and takes the first two routes only.
    gemm_t(route_t route, const matrix_t &b, int64_t rows,
           std::shared_ptr<const decoder_t> decoder = nullptr);
    /// For a B that is in L2 as a whole: a job is one block, which prefetches the job's `ahead`.
    static gemm_t resident(route_t route, const matrix_t &b);
    /// For a packed B, in even blocks of about this size.
    static gemm_t blocked(const matrix_t &b, int64_t depth, int64_t cols);

    /// A job is best this wide.
    int64_t block_cols() const { return block_cols_; }
    int64_t scratch_bytes() const;
    /// The bytes from the corner of B to an element. If B is packed, `col` starts a panel.
    int64_t offset(int64_t k, int64_t col) const {
        return (k * depth_bits_ + col * col_bits_) >> 3;
    }

    /// The elements from one panel of a packed B to the next.
    int64_t panel_stride() const { return panel_stride_; }

    void multiply(const gemm_job_t &job, std::byte *scratch) const;
    /// For a caller with a microkernel of its own: `visit(block, k, col)`, with A not moved along.
    void
    for_each_block(const gemm_job_t &job,
                   function_ref_t<void(const simd::product_t &, int64_t, int64_t)> visit) const;

private:
    /// The memory of the first block of a part of B.
    simd::lookahead_t lookahead(const std::byte *corner, int64_t depth, int64_t cols) const;

    void multiply_block(simd::product_t block, std::byte *scratch) const;
    void widen_and_multiply(simd::product_t block, std::byte *scratch) const;
    void repack_and_multiply(simd::product_t block, std::byte *scratch) const;

    route_t route_ = route_t::repack;
    matrix_t b_;
    int64_t depth_bits_ = 0;
    int64_t col_bits_ = 0;
    int64_t panel_stride_ = 0;
    int64_t block_depth_ = 0;
    int64_t block_cols_ = 0;
    bool looks_ahead_ = false;
    bool widens_ = false;          ///< Whether packed 16-bit blocks may go through scratch as f32.
    simd::microkernels_t typed_{}; ///< For B's own type.
    simd::microkernels_t f32_{};
    panel_packer_t packer_;
    std::shared_ptr<const decoder_t> decoder_;
};

} // namespace graft
