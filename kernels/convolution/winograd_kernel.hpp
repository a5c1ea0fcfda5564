// 3x3 convolution by Winograd F(2, 3) or F(4, 3) along both axes. The latter needs a quarter of the
// multiplications, at some cost in accuracy.
#pragma once

#include "kernels/convolution/convolution_base.hpp"
#include "kernels/convolution/window_table.hpp"
#include "kernels/matmul/gemm.hpp"

namespace graft {

/// A task transforms the inputs of some tiles, multiplies them with the transformed weights at each
/// point, and transforms the products back.
class winograd_kernel_t final : public convolution_base_t {
public:
    /// The side of the tile that is fastest, or zero if direct convolution is or has to be.
    static int64_t best_tile(const context_t &context, const convolution_t &problem);

    winograd_kernel_t(convolution_t problem, finishing_t finishing, int64_t tile)
        : problem_(std::move(problem)), finishing_(std::move(finishing)), tile_(tile) {}

    const char *name() const override { return tile_ == 2 ? "winograd2x2" : "winograd4x4"; }

private:
    refusal_t compile_impl(const context_t &context) override;
    inplace_pairs_t prepare_inplace_pairs_impl() const override {
        return unshared(finishing_.inplace_pairs());
    }
    void execute_impl(const call_t &call) const override;
    /// Sets the size of a task.
    loop_t split_work(const machine_t &machine);
    void run_task(const frame_t &frame, int64_t task, int worker) const;

    convolution_t problem_;
    finishing_t finishing_;
    int64_t tile_; ///< The m of F(m, 3): a tile has m x m outputs.

    image_t image_;
    window_t tiles_; ///< With a tile for each output.
    window_table_t table_;
    gemm_t gemm_;
    simd::winograd_t transforms_{};
    int64_t tile_count_ = 0;           ///< In the whole batch.
    int64_t task_tiles_ = 0;           ///< M of the GEMM that a task does at each point.
    int64_t task_cols_ = 0;            ///< Its N.
    int64_t col_tasks_ = 0;            ///< The tasks that share the same tiles.
    int64_t input_stride_ = 0;         ///< From one row of its A to the next.
    int64_t input_point_stride_ = 0;   ///< From the A of one point to that of the next.
    int64_t product_point_stride_ = 0; ///< Likewise for C.
    split_t split_;

    private_scratch_t table_scratch_;
    private_scratch_t inputs_;   ///< A: [points, tiles, input channels]
    private_scratch_t products_; ///< C: [points, tiles, output channels]
};

} // namespace graft
