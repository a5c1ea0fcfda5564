// Products with a B in panels, for the microkernels in floats and in pairs of integers.
#if defined(GRAFT_SIMD_OUTER_PRODUCTS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_OUTER_PRODUCTS_INL
#undef GRAFT_SIMD_OUTER_PRODUCTS_INL
#else
#define GRAFT_SIMD_OUTER_PRODUCTS_INL
#endif

#include "kernels/simd/integer_steps-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// In place of an element type: two s16 in the bits of an f32.
struct pair_t {};
template <class T>
constexpr bool is_pair = std::is_same_v<T, pair_t>;
template <class T>
using stored_t = std::conditional_t<is_pair<T>, float, T>;

/// Calls `visit(i, j, address)` for each vector of a tile of C.
template <int64_t Rows, int64_t Vectors, class Visit>
HWY_INLINE void walk_tile(float *c, int64_t c_stride, const Visit &visit) {
    GRAFT_UNROLLED(i, Rows) {
        conceal(c);
        GRAFT_UNROLLED(j, Vectors)
            visit(i, j, c + j * lanes);
        c += c_stride;
    }
}

/// The rows of a strip of A in three registers, as an address can add a stride once or twice.
class strip_t {
public:
    HWY_INLINE strip_t(const float *a, int64_t stride)
        : bases_{a, a + 3 * stride}, stride_bytes_(stride * int64_t{sizeof(float)}) {}

    HWY_INLINE const float *first_row() const { return bases_[0]; }
    HWY_INLINE vector_t splat_at(int64_t row, int64_t k) {
        conceal(stride_bytes_);
        const auto *base = reinterpret_cast<const std::byte *>(bases_[row / 3]);
        return splat(reinterpret_cast<const float *>(base + row % 3 * stride_bytes_)[k]);
    }
    HWY_INLINE void advance(int64_t count) {
        GRAFT_UNROLLED(i, 2)
            conceal(bases_[i] += count);
    }

private:
    const float *bases_[2]; ///< Rows 0 and 3. The others are one or two strides from them.
    int64_t stride_bytes_;
};

/// The microkernel, with MR = `Rows` and NR = `Vectors` * lanes. A tile of C stays in registers
/// while it gathers the outer products of A's columns and B's rows.
template <class T, int64_t Rows, int64_t Vectors>
HWY_INLINE void outer_tile(const product_t &job, strip_t a, const stored_t<T> *b, float *c,
                           prefetcher_t &prefetcher) {
    const int64_t b_stride = job.b_stride;
    const int64_t panel_stride = job.panel_stride;
    // Vector j of the current row of B. A panel is two vectors wide.
    const auto weights_at = [&](int64_t j) GRAFT_LAMBDA {
        return load(b + j / 2 * panel_stride + j % 2 * lanes);
    };
    vector_t sums[Rows][Vectors];
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = hn::Zero(f32s);

    const auto step = [&](int64_t k) GRAFT_LAMBDA {
        vector_t weights[Vectors];
        GRAFT_UNROLLED(j, Vectors)
            weights[j] = weights_at(j);
        GRAFT_UNROLLED(i, Rows) {
            const vector_t source = a.splat_at(i, k);
            GRAFT_UNROLLED(j, Vectors)
                is_pair<T> ? accumulate_pairs(sums[i][j], source, weights[j])
                           : accumulate(sums[i][j], source, weights[j]);
        }
    };
    int64_t k_left = job.depth;
    // The loop over k is unrolled by four, and pauses now and then for the prefetcher.
    const auto run_in_fours = [&](const auto &next_row_of_b) GRAFT_LAMBDA {
        while (k_left >= 4) {
            const int64_t whole_fours = k_left & -4;
            const int64_t steps = std::min(whole_fours, prefetcher.interval());
            prefetcher.advance(steps);
            const float *end = a.first_row() + steps;
#pragma GCC unroll 1
            do {
                GRAFT_UNROLLED(k, 4) {
                    step(k);
                    next_row_of_b();
                }
                a.advance(4);
            } while (a.first_row() != end);
            k_left -= steps;
        }
    };
    // A core that is shared is bound by the count of instructions, and a fixed stride takes none.
    if (Rows > 4 && b_stride == panel_cols)
        run_in_fours([&]() GRAFT_LAMBDA {
            prefetch_panels<Vectors>(b, panel_stride);
            b += panel_cols;
        });
    else
        run_in_fours([&]() GRAFT_LAMBDA { conceal(b += b_stride); });
#pragma GCC unroll 1
    for (; k_left > 0; --k_left, a.advance(1), b += b_stride)
        step(0);

    // C is added last. Started from C, the sums would round each product at the size of the total.
    if (is_pair<T> || job.accumulate) {
        walk_tile<Rows, Vectors>(
            c, job.c_stride, [&](int64_t i, int64_t j, float *to) GRAFT_LAMBDA {
                if constexpr (is_pair<T>) {
                    // A and B now stand just past their last pairs, where their f32 scales are.
                    const vector_t scaled =
                        hn::ConvertTo(f32s, hn::BitCast(s32s, sums[i][j])) * weights_at(j);
                    const vector_t before = job.accumulate ? load(to) : hn::Zero(f32s);
                    store(hn::MulAdd(scaled, a.splat_at(i, 0), before), to);
                } else {
                    store(sums[i][j] + load(to), to);
                }
            });
    } else {
        walk_tile<Rows, Vectors>(c, job.c_stride,
                                 [&](int64_t i, int64_t j, float *to)
                                     GRAFT_LAMBDA { store(sums[i][j], to); });
    }
}

/// Some rows of A, which stay in L1, against all panels.
template <class T, int64_t Rows>
HWY_NOINLINE void outer_strip(const product_t &job, int64_t row, prefetcher_t &prefetcher) {
    constexpr int64_t tile_panels = panels_per_tile(Rows);
    const strip_t a(job.a + row * job.a_stride, job.a_stride);
    const auto *b = static_cast<const stored_t<T> *>(job.b);
    float *c = job.c + row * job.c_stride;
    // The widest tiles come first, and narrower ones take the columns that remain.
    int64_t vectors_left = ceil_div(job.cols, lanes);
    for (; vectors_left >= 2 * tile_panels; vectors_left -= 2 * tile_panels) {
        outer_tile<T, Rows, 2 * tile_panels>(job, a, b, c, prefetcher);
        b += tile_panels * job.panel_stride;
        c += tile_panels * panel_cols;
    }
    if constexpr (tile_panels == 2 && has_32_registers)
        if (vectors_left == 3) return outer_tile<T, Rows, 3>(job, a, b, c, prefetcher);
    if constexpr (tile_panels > 1)
        for (; vectors_left >= 2; vectors_left -= 2, b += job.panel_stride, c += panel_cols)
            outer_tile<T, Rows, 2>(job, a, b, c, prefetcher);
    if (vectors_left == 1) outer_tile<T, Rows, 1>(job, a, b, c, prefetcher);
}

/// C (+)= A B, in strips of up to MR rows.
template <class T>
void multiply_panels(const product_t &job) {
    static constexpr decltype(&outer_strip<T, 1>) by_height[max_tile_rows] = {
        &outer_strip<T, 1>, &outer_strip<T, 2>, &outer_strip<T, 3>,
        &outer_strip<T, 4>, &outer_strip<T, 5>, &outer_strip<T, 6>};
    for_each_strip(job, [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
                            GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
