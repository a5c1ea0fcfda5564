// The microkernel for a B in panels.
#if defined(GRAFT_SIMD_OUTER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_OUTER_PRODUCTS_INL
#undef GRAFT_SIMD_OUTER_PRODUCTS_INL
#else
#define GRAFT_SIMD_OUTER_PRODUCTS_INL
#endif

#include "kernels/simd/dot_steps-inl.hpp"
#include "kernels/simd/finish-inl.hpp"
#include "kernels/simd/one_vector-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// A tile of C stays in registers while it gathers the outer products of A's columns and B's rows.
template <class Step, int64_t Height, int64_t Width>
HWY_INLINE void sum_outer_products(const product_t &job, strip_t<Step::span> a,
                                   const typename Step::element_t *b,
                                   vector_t (&sums)[Height][Width], prefetcher_t &prefetcher) {
    constexpr int64_t step_words = Step::parts * Step::span;
    const int64_t b_stride = job.b_stride;
    const int64_t panel_stride = job.panel_stride;
    int64_t steps_left = ceil_div(job.depth, Step::kr * Step::span);
    // The loop over k is unrolled by four, and pauses now and then for the prefetcher.
    const auto run_in_fours = [&](const auto &next_row_of_b) GRAFT_LAMBDA {
        while (steps_left >= 4) {
            const int64_t whole_fours = steps_left & -4;
            const int64_t steps = std::min(whole_fours, prefetcher.interval());
            prefetcher.advance(steps);
            const std::byte *end = a.first_row() + steps * step_words * Step::span * word_bytes;
#pragma GCC unroll 1
            do {
                GRAFT_UNROLLED(step, 4) {
                    outer_product<Step, true>(sums, a, step * step_words, b, panel_stride);
                    next_row_of_b();
                }
                a.advance(4 * step_words);
            } while (a.first_row() != end);
            steps_left -= steps;
        }
    };
    // A core that is shared is bound by the count of instructions, and a fixed stride takes none.
    // Only floats are ever read where the user has them, with another stride.
    if (Step::kr > 1 || (Height > 4 && b_stride == panel_cols))
        run_in_fours([&]() GRAFT_LAMBDA {
            if constexpr (Height > 4) prefetch_panels<Width>(b, panel_stride);
            b += Step::span * panel_cols;
        });
    else
        run_in_fours([&]() GRAFT_LAMBDA { conceal(b += b_stride); });
#pragma GCC unroll 1
    for (; steps_left > 0; --steps_left, a.advance(step_words), b += Step::span * b_stride)
        outer_product<Step, false>(sums, a, 0, b, panel_stride);
}

/// The same for one vector of floats.
template <class Step, int64_t Rows>
HWY_INLINE void sum_one_vector(const product_t &job, int64_t row, const typename Step::element_t *b,
                               vector_t (&sums)[Rows][1], prefetcher_t &prefetcher) {
    const float *a[Rows];
    GRAFT_UNROLLED(i, Rows)
        a[i] = reinterpret_cast<const float *>(job.a + (row + i) * job.a_stride);
    one_vector_sums_t<Rows> running;
    for (int64_t left = job.depth, steps = 0; left > 0; left -= steps) {
        steps = std::min(left, prefetcher.interval());
        prefetcher.advance(steps);
        running.add(a, b, job.b_stride, steps);
    }
    running.add_to(sums);
}

/// The microkernel, with MR = `Rows` and NR = `Vectors` * lanes.
template <class Step, int64_t Rows, int64_t Vectors>
HWY_INLINE void outer_tile(const product_t &job, strip_t<Step::span> a,
                           const typename Step::element_t *b, int64_t row, int64_t col,
                           prefetcher_t &prefetcher) {
    vector_t sums[Rows][Vectors];
    with_sums<Step>(sums, [&](auto &running) GRAFT_LAMBDA {
        if constexpr (Vectors == 1 && Step::kr == 1)
            sum_one_vector<Step>(job, row, b, running, prefetcher);
        else
            sum_outer_products<Step>(job, a, b, running, prefetcher);
    });

    // C is added last. Started from C, the sums would round each product at the size of the total.
    float *const c = job.c + row * job.c_stride + col;
    if (job.accumulate)
        walk_tile<Rows, Vectors>(
            c, job.c_stride, [&](int64_t i, int64_t j, float *from) GRAFT_LAMBDA {
                if constexpr (Step::arithmetic == arithmetic_t::int8)
                    sums[i][j] = as_lanes(as_integers(sums[i][j]) + as_integers(load(from)));
                else
                    sums[i][j] += load(from);
            });
    if (Step::arithmetic == arithmetic_t::f32 && job.finish != nullptr) {
        const finish_t finish = job.finish->from(row, col);
        GRAFT_UNROLLED(j, Vectors) {
            const vector_t bias = load(finish.bias + j * lanes);
            GRAFT_UNROLLED(i, Rows)
                sums[i][j] += bias;
        }
        return finish_tile(finish, sums, job.cols - col);
    }
    walk_tile<Rows, Vectors>(c, job.c_stride, [&](int64_t i, int64_t j, float *to) GRAFT_LAMBDA {
        store(sums[i][j], to);
    });
}

/// Some rows of A, which stay in L1, against all panels.
template <class Step, int64_t Rows>
HWY_NOINLINE void outer_strip(const product_t &job, int64_t row, prefetcher_t &prefetcher) {
    constexpr int64_t tile_panels = panels_per_tile<Step>(Rows);
    const strip_t<Step::span> a(job, row);
    const auto *b = static_cast<const Step::element_t *>(job.b);
    int64_t col = 0;
    // The widest tiles come first, and narrower ones take the columns that remain.
    int64_t vectors_left = ceil_div(job.cols, lanes);
    for (; vectors_left >= 2 * tile_panels; vectors_left -= 2 * tile_panels) {
        outer_tile<Step, Rows, 2 * tile_panels>(job, a, b, row, col, prefetcher);
        b += tile_panels * job.panel_stride;
        col += tile_panels * panel_cols;
    }
    if constexpr (tile_panels == 2 && has_32_registers)
        if (vectors_left == 3) return outer_tile<Step, Rows, 3>(job, a, b, row, col, prefetcher);
    if constexpr (tile_panels > 1)
        for (; vectors_left >= 2; vectors_left -= 2, b += job.panel_stride, col += panel_cols)
            outer_tile<Step, Rows, 2>(job, a, b, row, col, prefetcher);
    if (vectors_left == 1) outer_tile<Step, Rows, 1>(job, a, b, row, col, prefetcher);
}

/// C (+)= A B, in strips of up to MR rows.
template <class Step>
void multiply_panels(const product_t &job) {
    static constexpr decltype(&outer_strip<Step, 1>) by_height[max_tile_rows] = {
        &outer_strip<Step, 1>, &outer_strip<Step, 2>, &outer_strip<Step, 3>,
        &outer_strip<Step, 4>, &outer_strip<Step, 5>, &outer_strip<Step, 6>};
    for_each_strip<Step>(job, ceil_div(job.depth, Step::kr * Step::span),
                         [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
                             GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
