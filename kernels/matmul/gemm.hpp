// The loops around the microkernels: C (+)= A B on one thread, in blocks of KC by NC elements of B
// that fit its caches.
#pragma once

#include "kernels/matmul/code_parameters.hpp"
#include "kernels/matmul/dot_choice.hpp"
#include "kernels/matmul/source_stager.hpp"
#include "kernels/simd/finish.hpp"
#include "kernels/simd/narrow_finish.hpp"
#include "runtime/machine.hpp"

namespace graft {

/// How the microkernel gets at B.
enum class gemm_route_t : uint8_t {
    packed,        ///< B is all in panels already.
    repack,        ///< Many rows of A: B goes through scratch block by block, as panels.
    rows_in_place, ///< Few rows of A, and B has contiguous rows, read several at once.
    dot_products,  ///< Few rows of A, and B has contiguous columns, read in place too.
};

struct gemm_problem_t {
    gemm_route_t route = gemm_route_t::packed; ///< Codes never take `rows_in_place`.
    matrix_t b;
    /// What chooses the dot product, together with the route and the type of B.
    dot_operands_t operands;
    /// Of codes, unless the sums are exact and the job's `finish` applies them.
    std::shared_ptr<const code_parameters_t> parameters;
    bool has_zero_points = false; ///< Of a B in exact sums.
    bool gathers = false;         ///< A comes as windows.
    bool finishes = false;        ///< Jobs have a `finish` in place of C. Exact sums need one.
    bool has_steps = false;       ///< A comes in the form that a matrix unit reads, with its steps.
};

struct gemm_job_t {
    source_rows_t a;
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
    const simd::narrow_finish_t *finish = nullptr;
    /// If the gemm `can_finish_in_registers`. C then only carries the sums from block to block.
    const simd::finish_t *register_finish = nullptr;
    parameter_place_t place; ///< If the problem has `parameters`.
};

class gemm_t {
public:
    /// Up to this depth, a product takes longer to store than to compute.
    static constexpr int64_t shallow_depth = 32;

    /// The fastest way for jobs of so many rows, on a B that is not packed.
    static gemm_route_t direct_route(const gemm_problem_t &problem, int64_t rows,
                                     const machine_t &machine);

    /// Exact sums do, unless the zero point of B is zero in its panels.
    static bool needs_row_sums(const simd::dot_t &dot, data_type_t weights, bool has_zero_points) {
        return dot.arithmetic == simd::arithmetic_t::int8 &&
               (has_zero_points || weights != dot.weights);
    }

    gemm_t() = default;
    /// In the blocks that suit jobs of so many rows.
    gemm_t(const gemm_problem_t &problem, int64_t rows, const machine_t &machine);
    /// For a B that is in L2 as a whole: a job is one block, which prefetches the job's `ahead`.
    static gemm_t resident(const gemm_problem_t &problem, const machine_t &machine);
    /// For a packed B, in even blocks that are about so wide.
    static gemm_t blocked(const gemm_problem_t &problem, int64_t nc, const machine_t &machine);

    gemm_route_t route() const { return route_; }
    const simd::dot_t &dot() const { return *dot_; }
    /// Of a packed B.
    const panel_layout_t &layout() const { return layout_; }
    int64_t block_depth() const { return kc_; }
    /// NC. A job is best this wide.
    int64_t block_cols() const { return nc_; }
    bool can_finish_in_registers() const {
        return dot_->kr == 1 && route_ != gemm_route_t::dot_products && band_rows_ == 0;
    }
    /// How much of the next kernel's weights is worth asking for during this one's last job.
    int64_t opening_bytes() const;
    /// For jobs of up to so many rows.
    int64_t scratch_bytes(int64_t rows) const;
    /// The bytes from the corner of B to an element. If B is packed, `col` starts a panel.
    int64_t offset(int64_t k, int64_t col) const {
        return (k * depth_bits_ + col * col_bits_) >> 3;
    }

    void multiply(const gemm_job_t &job, std::byte *scratch) const;
    /// For a caller with a microkernel of its own: `visit(block, k, col)`, with no A in the block.
    void
    for_each_block(const gemm_job_t &job,
                   function_ref_t<void(const simd::product_t &, int64_t, int64_t)> visit) const;

private:
    /// From so many rows on, a packed block of 16-bit floats may be widened in scratch.
    static constexpr int64_t widening_rows = 8 * mr;

    /// Where the parts of the scratch begin, after the panels of a block.
    struct scratch_layout_t {
        int64_t parameters = 0;
        int64_t decoded = 0;
        int64_t band = 0; ///< The staged rows of A.
        int64_t column_sums = 0;
        int64_t end = 0; ///< What follows has a size that depends on the rows of the job.
    };

    /// One block of a running job.
    struct block_t {
        const gemm_job_t &job;
        simd::product_t product;
        int64_t k;
        int64_t col; ///< Within the job.
        std::byte *scratch;
    };

    // Planning, in gemm_plan.cpp.
    /// With all of B as one block.
    explicit gemm_t(const gemm_problem_t &problem);
    void block_floats(int64_t rows, const machine_t &machine);
    void block_codes(int64_t rows, const machine_t &machine);
    void block_tiles(const machine_t &machine);
    int64_t usual_kc(const machine_t &machine) const;
    void plan_staging(const gemm_problem_t &problem, int64_t rows, const machine_t &machine);

    bool has_exact_sums() const { return dot_->arithmetic == simd::arithmetic_t::int8; }
    /// The memory of the block that follows the one at `k` and `col`.
    simd::lookahead_t next_block(const gemm_job_t &job, int64_t k, int64_t col) const;
    void multiply_block(block_t &block) const;
    void multiply_rows_in_place(block_t &block) const;
    void multiply_through_scratch(block_t &block) const;
    simd::codes_t codes_of(const block_t &block) const;
    simd::code_sums_t sum_columns(const block_t &block) const;
    void run_microkernel(void (*microkernel)(const simd::product_t &), block_t &block) const;
    void run_and_finish(void (*microkernel)(const simd::product_t &),
                        const simd::product_t &product, const simd::sums_t &sums,
                        const simd::narrow_finish_t &finish) const;
    void run_in_bands(void (*microkernel)(const simd::product_t &), const block_t &block) const;

    gemm_route_t route_ = gemm_route_t::repack;
    bool prefetches_next_block_ = false;
    bool widens_ = false; ///< Whether packed 16-bit blocks may go through scratch as f32.
    bool sums_rows_ = false;
    data_type_t source_type_ = dnnl_f32;
    matrix_t b_;
    const simd::dot_t *dot_ = nullptr;
    const simd::dot_t *scratch_dot_ = nullptr; ///< For a block in scratch, where floats are f32.
    panel_layout_t layout_;
    int64_t panel_cols_ = 0;
    int64_t panel_stride_ = 0; ///< In the elements of a packed B.
    int64_t depth_bits_ = 0;
    int64_t col_bits_ = 0;
    int64_t kc_ = 0;
    int64_t nc_ = 0;
    int64_t band_rows_ = 0; ///< Zero unless A is staged or C is finished, so many rows at a time.
    panel_packer_t packer_;
    source_stager_t stager_;
    std::shared_ptr<const code_parameters_t> parameters_;
    simd::narrow_finisher_t finisher_ = nullptr;
    scratch_layout_t scratch_;
};

} // namespace graft
