#include "kernels/simd/small_matrices.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/small_matrices.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/transposition-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// With four rows they make twelve sums.
constexpr int64_t most_vectors = 3;
constexpr int64_t tile_rows = 4;

/// Some rows of A times a panel of B. Past the last column, a row of C spills into the next, so
/// rows and the ragged panel have to come in their order.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void small_tile(const small_products_t &job, const float *a, const float *panel,
                           float *c) {
    vector_t sums[Rows][Vectors];
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = hn::Zero(f32s);
    for (int64_t k = 0; k < job.depth; ++k, a += job.a.col_stride, panel += Vectors * lanes)
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, Vectors)
                sums[i][j] =
                    hn::MulAdd(splat(a[i * job.a.row_stride]), load(panel + j * lanes), sums[i][j]);
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            store(sums[i][j], c + i * job.cols + j * lanes);
}

/// So many columns of one product.
template <int64_t Vectors>
HWY_INLINE void multiply_panel(const small_products_t &job, const float *a, const float *b,
                               int64_t cols, float *panel, float *c) {
    constexpr int64_t width = Vectors * lanes;
    if (job.b.col_stride == 1)
        for (int64_t k = 0; k < job.depth; ++k)
            GRAFT_UNROLLED(j, Vectors)
                store(load_up_to(b + k * job.b.row_stride + j * lanes, cols - j * lanes),
                      panel + k * width + j * lanes);
    else if (job.b.row_stride == 1)
        copy_transposed(b, job.b.col_stride, panel, width, job.depth, cols);
    else
        copy_scattered(b, job.b.row_stride, job.b.col_stride, panel, width, 1, job.depth, cols);

    int64_t row = 0;
    for (; row + tile_rows <= job.rows; row += tile_rows)
        small_tile<tile_rows, Vectors>(job, a + row * job.a.row_stride, panel, c + row * job.cols);
    for (; row < job.rows; ++row)
        small_tile<1, Vectors>(job, a + row * job.a.row_stride, panel, c + row * job.cols);
}

HWY_INLINE void multiply_by_panels(const small_products_t &job) {
    constexpr int64_t width = most_vectors * lanes;
    HWY_ALIGN float panel[small_products_t::max_depth * width];
    std::fill_n(panel, job.depth * width, 0.0F);
    for (int64_t matrix = 0; matrix < job.count; ++matrix) {
        const float *a = job.a.data + matrix * job.a.matrix_stride;
        // The ragged panel goes first, since the others overwrite what it spills.
        for (int64_t col = (job.cols - 1) / width * width; col >= 0; col -= width) {
            const float *b = job.b.data + matrix * job.b.matrix_stride + col * job.b.col_stride;
            float *c = job.c + matrix * job.rows * job.cols + col;
            const int64_t cols = std::min(width, job.cols - col);
            if (cols <= lanes)
                multiply_panel<1>(job, a, b, cols, panel, c);
            else if (cols <= 2 * lanes)
                multiply_panel<2>(job, a, b, cols, panel, c);
            else
                multiply_panel<most_vectors>(job, a, b, cols, panel, c);
        }
    }
}

/// One element of each of so many neighbouring products, whose sums are independent.
template <int64_t Matrices, bool AlongDepth>
HWY_INLINE void multiply_elements(const small_products_t &job, const float *a, const float *b,
                                  float *c) {
    float sums[Matrices] = {};
    if constexpr (AlongDepth) {
        vector_t parts[Matrices];
        GRAFT_UNROLLED(i, Matrices)
            parts[i] = hn::Zero(f32s);
        for (int64_t k = 0; k < job.depth; k += lanes)
            GRAFT_UNROLLED(i, Matrices)
                parts[i] = hn::MulAdd(load_up_to(a + i * job.a.matrix_stride + k, job.depth - k),
                                      load_up_to(b + i * job.b.matrix_stride + k, job.depth - k),
                                      parts[i]);
        GRAFT_UNROLLED(i, Matrices)
            sums[i] = hn::ReduceSum(f32s, parts[i]);
    } else {
        for (int64_t k = 0; k < job.depth; ++k, a += job.a.col_stride, b += job.b.row_stride)
            GRAFT_UNROLLED(i, Matrices)
                sums[i] += a[i * job.a.matrix_stride] * b[i * job.b.matrix_stride];
    }
    GRAFT_UNROLLED(i, Matrices)
        c[i * job.rows * job.cols] = sums[i];
}

/// For results with too few columns to fill a vector.
template <bool AlongDepth>
HWY_NOINLINE void multiply_by_elements(const small_products_t job) {
    constexpr int64_t together = 4;
    for (int64_t matrix = 0; matrix < job.count;) {
        const bool are_several = matrix + together <= job.count;
        float *c = job.c + matrix * job.rows * job.cols;
        for (int64_t row = 0; row < job.rows; ++row) {
            const float *a = job.a.data + matrix * job.a.matrix_stride + row * job.a.row_stride;
            for (int64_t col = 0; col < job.cols; ++col, ++c) {
                const float *b = job.b.data + matrix * job.b.matrix_stride + col * job.b.col_stride;
                are_several ? multiply_elements<together, AlongDepth>(job, a, b, c)
                            : multiply_elements<1, AlongDepth>(job, a, b, c);
            }
        }
        matrix += are_several ? together : 1;
    }
}

void multiply_small(const small_products_t &given) {
    const small_products_t job = given; // No store can alias a copy.
    // A sum across lanes takes about as long as six terms.
    const bool has_long_dots = job.a.col_stride == 1 && job.b.row_stride == 1 && job.depth >= 6;
    if (has_long_dots && (job.cols <= 2 || job.rows == 1)) return multiply_by_elements<true>(job);
    // Copying a row of B into the panel takes about as long as four terms.
    if (job.cols == 1 || job.rows * job.cols <= 4) return multiply_by_elements<false>(job);
    multiply_by_panels(job);
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {
namespace {

HWY_EXPORT(multiply_small);

} // namespace

small_multiplier_t small_multiplier() {
    return HWY_DYNAMIC_POINTER(multiply_small);
}

} // namespace graft::simd
#endif
