// The microkernel for a B in panels.
#if defined(GRAFT_SIMD_OUTER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_OUTER_PRODUCTS_INL
#undef GRAFT_SIMD_OUTER_PRODUCTS_INL
#else
#define GRAFT_SIMD_OUTER_PRODUCTS_INL
#endif

#include "kernels/simd/dot_steps-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// The microkernel, with MR = `Rows` and NR = `Vectors` * lanes. A tile of C stays in registers
/// while it gathers the outer products of A's columns and B's rows.
template <class Step, int64_t Rows, int64_t Vectors>
HWY_INLINE void outer_tile(const product_t &job, strip_t a, const typename Step::element_t *b,
                           float *c, prefetcher_t &prefetcher) {
    const int64_t b_stride = job.b_stride;
    const int64_t panel_stride = job.panel_stride;
    vector_t sums[Rows][Vectors];
    clear_tile(sums);

    int64_t steps_left = ceil_div(job.depth, Step::kr);
    // The loop over k is unrolled by four, and pauses now and then for the prefetcher.
    const auto run_in_fours = [&](const auto &next_row_of_b) GRAFT_LAMBDA {
        while (steps_left >= 4) {
            const int64_t whole_fours = steps_left & -4;
            const int64_t steps = std::min(whole_fours, prefetcher.interval());
            prefetcher.advance(steps);
            const std::byte *end = a.first_row() + steps * Step::parts * strip_t::word_bytes;
#pragma GCC unroll 1
            do {
                GRAFT_UNROLLED(step, 4) {
                    outer_product<Step>(sums, a, step * Step::parts, b, panel_stride);
                    next_row_of_b();
                }
                a.advance(4 * Step::parts);
            } while (a.first_row() != end);
            steps_left -= steps;
        }
    };
    // A core that is shared is bound by the count of instructions, and a fixed stride takes none.
    // Only floats are ever read where the user has them, with another stride.
    if (Step::kr > 1 || (Rows > 4 && b_stride == panel_cols))
        run_in_fours([&]() GRAFT_LAMBDA {
            if constexpr (Rows > 4) prefetch_panels<Vectors>(b, panel_stride);
            b += panel_cols;
        });
    else
        run_in_fours([&]() GRAFT_LAMBDA { conceal(b += b_stride); });
#pragma GCC unroll 1
    for (; steps_left > 0; --steps_left, a.advance(Step::parts), b += b_stride)
        outer_product<Step>(sums, a, 0, b, panel_stride);

    // C is added last. Started from C, the sums would round each product at the size of the total.
    if (job.accumulate) {
        walk_tile<Rows, Vectors>(
            c, job.c_stride, [&](int64_t i, int64_t j, float *to) GRAFT_LAMBDA {
                if constexpr (Step::arithmetic == arithmetic_t::int8)
                    store(as_lanes(as_integers(sums[i][j]) + as_integers(load(to))), to);
                else
                    store(sums[i][j] + load(to), to);
            });
    } else {
        walk_tile<Rows, Vectors>(c, job.c_stride,
                                 [&](int64_t i, int64_t j, float *to)
                                     GRAFT_LAMBDA { store(sums[i][j], to); });
    }
}

/// Some rows of A, which stay in L1, against all panels.
template <class Step, int64_t Rows>
HWY_NOINLINE void outer_strip(const product_t &job, int64_t row, prefetcher_t &prefetcher) {
    constexpr int64_t tile_panels = panels_per_tile(Rows);
    const strip_t a(job, row);
    const auto *b = static_cast<const Step::element_t *>(job.b);
    float *c = job.c + row * job.c_stride;
    // The widest tiles come first, and narrower ones take the columns that remain.
    int64_t vectors_left = ceil_div(job.cols, lanes);
    for (; vectors_left >= 2 * tile_panels; vectors_left -= 2 * tile_panels) {
        outer_tile<Step, Rows, 2 * tile_panels>(job, a, b, c, prefetcher);
        b += tile_panels * job.panel_stride;
        c += tile_panels * panel_cols;
    }
    if constexpr (tile_panels == 2 && has_32_registers)
        if (vectors_left == 3) return outer_tile<Step, Rows, 3>(job, a, b, c, prefetcher);
    if constexpr (tile_panels > 1)
        for (; vectors_left >= 2; vectors_left -= 2, b += job.panel_stride, c += panel_cols)
            outer_tile<Step, Rows, 2>(job, a, b, c, prefetcher);
    if (vectors_left == 1) outer_tile<Step, Rows, 1>(job, a, b, c, prefetcher);
}

/// C (+)= A B, in strips of up to MR rows.
template <class Step>
void multiply_panels(const product_t &job) {
    static constexpr decltype(&outer_strip<Step, 1>) by_height[max_tile_rows] = {
        &outer_strip<Step, 1>, &outer_strip<Step, 2>, &outer_strip<Step, 3>,
        &outer_strip<Step, 4>, &outer_strip<Step, 5>, &outer_strip<Step, 6>};
    for_each_strip(job, ceil_div(job.depth, Step::kr),
                   [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
                       GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
