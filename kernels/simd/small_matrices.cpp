#include "kernels/simd/small_matrices.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/small_matrices.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// Some rows of A times one vector of B's columns. Past the last column, a row of C spills into the
/// next, so rows and the ragged vector have to come in their order.
template <int64_t Rows>
HWY_INLINE void small_tile(const small_products_t &job, const float *a, const vector_t *b,
                           float *c) {
    vector_t sums[Rows];
    GRAFT_UNROLLED(i, Rows)
        sums[i] = hn::Zero(f32s);
    for (int64_t k = 0; k < job.depth; ++k, a += job.a.col_stride)
        GRAFT_UNROLLED(i, Rows)
            sums[i] = hn::MulAdd(splat(a[i * job.a.row_stride]), b[k], sums[i]);
    GRAFT_UNROLLED(i, Rows)
        store(sums[i], c + i * job.cols);
}

/// So many columns of B, as a vector for each k.
HWY_INLINE void load_columns(const small_products_t &job, const float *b, int64_t count,
                             vector_t *to) {
    if (job.b.col_stride == 1) {
        for (int64_t k = 0; k < job.depth; ++k)
            to[k] = load_up_to(b + k * job.b.row_stride, count);
        return;
    }
    auto *floats = reinterpret_cast<float *>(to);
    for (int64_t col = 0; col < count; ++col)
        for (int64_t k = 0; k < job.depth; ++k)
            floats[k * lanes + col] = b[k * job.b.row_stride + col * job.b.col_stride];
}

void multiply_small(const small_products_t &given) {
    const small_products_t job = given; // No store can alias a copy.
    vector_t columns[small_products_t::max_depth];
    std::fill_n(columns, job.depth, hn::Zero(f32s));
    for (int64_t matrix = 0; matrix < job.count; ++matrix) {
        const float *a = job.a.data + matrix * job.a.matrix_stride;
        const float *b = job.b.data + matrix * job.b.matrix_stride;
        // The ragged vector goes first, since the others overwrite what it spills.
        for (int64_t col = (job.cols - 1) / lanes * lanes; col >= 0; col -= lanes) {
            load_columns(job, b + col * job.b.col_stride, std::min(lanes, job.cols - col), columns);
            float *c = job.c + matrix * job.rows * job.cols + col;
            int64_t row = 0;
            for (; row + 4 <= job.rows; row += 4)
                small_tile<4>(job, a + row * job.a.row_stride, columns, c + row * job.cols);
            for (; row < job.rows; ++row)
                small_tile<1>(job, a + row * job.a.row_stride, columns, c + row * job.cols);
        }
    }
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
