// The loops around the microkernels: C (+)= A B on one thread, in blocks of KC by NC elements of B
// that fit its caches.
#pragma once

#include "kernels/matmul/decoder.hpp"
#include "kernels/simd/microkernels.hpp"
#include "runtime/machine.hpp"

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
    simd::lookahead_t ahead;           ///< What to prefetch at the end if there is no such job.
    parameters_t parameters;           ///< Of a quantized B.
};

class gemm_t {
public:
    /// How the microkernel gets at B.
    enum class route_t : uint8_t {
        packed,        ///< B is all in panels already, in its own type.
        repack,        ///< Many rows of A: B goes through scratch block by block, as f32 panels.
        rows_in_place, ///< Few rows of A, and B has contiguous rows, read several at once.
        dot_products,  ///< Few rows of A, and B has contiguous columns, read in place too.
    };

    /// The fastest way for jobs of so many rows, on a B that is not packed.
    static route_t direct_route(const matrix_t &b, int64_t rows, const machine_t &machine);

    gemm_t() = default;
    /// A quantized B comes with its decoder, and takes the first two routes only.
    gemm_t(route_t route, const matrix_t &b, int64_t rows, const machine_t &machine,
           std::shared_ptr<const decoder_t> decoder = nullptr);
    /// For a B that is in L2 as a whole: a job is one block, which prefetches the job's `ahead`.
    static gemm_t resident(route_t route, const matrix_t &b);
    /// For a packed B in f32, in even blocks that are about so wide.
    static gemm_t blocked(const matrix_t &b, int64_t nc, const machine_t &machine);

    /// NC. A job is best this wide.
    int64_t block_cols() const { return nc_; }
    int64_t block_bytes() const { return bytes_of(b_.type, kc_ * nc_); }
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
    /// With all of B as one block.
    gemm_t(route_t route, const matrix_t &b);

    /// The memory of the block that follows the one at `k` and `col`.
    simd::lookahead_t next_block(const gemm_job_t &job, int64_t k, int64_t col) const;

    void multiply_block(simd::product_t block, std::byte *scratch) const;
    void multiply_rows_in_place(simd::product_t block, std::byte *scratch) const;
    void multiply_through_scratch(simd::product_t block, std::byte *scratch) const;

    route_t route_ = route_t::repack;
    matrix_t b_;
    int64_t depth_bits_ = 0;
    int64_t col_bits_ = 0;
    int64_t panel_stride_ = 0;
    int64_t kc_ = 0;
    int64_t nc_ = 0;
    bool prefetches_next_block_ = false;
    bool widens_ = false;          ///< Whether packed 16-bit blocks may go through scratch as f32.
    simd::microkernels_t typed_{}; ///< For B's own type.
    simd::microkernels_t f32_{};
    panel_packer_t packer_;
    std::shared_ptr<const decoder_t> decoder_;
};

} // namespace graft
