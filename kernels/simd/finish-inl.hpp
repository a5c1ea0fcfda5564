// Carries out a finish_t on sums that have their bias already.
#if defined(GRAFT_SIMD_FINISH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_FINISH_INL
#undef GRAFT_SIMD_FINISH_INL
#else
#define GRAFT_SIMD_FINISH_INL
#endif

#include "kernels/simd/finish.hpp"
#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Touches only the first `count` lanes, or the whole vector if `count` is larger.
HWY_INLINE void finish_vector(const finish_t &finish, vector_t sum, int64_t row, int64_t col,
                              int64_t count) {
    if (finish.residual != nullptr)
        sum += load_up_to(finish.residual + row * finish.residual_stride + col, count);
    sum = clamp(sum, finish.low, finish.high);
    store_up_to(sum, finish.out + row * finish.out_stride + col, count);
}

/// Stores a tile of complete sums. `cols` counts the columns from it to the end of the result.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void finish_tile(const finish_t finish, const vector_t (&sums)[Rows][Vectors],
                            int64_t cols) {
    // Both tests are made once for the tile, so that the usual cases are straight code.
    const auto finish_all = [&](const finish_t &how, int64_t last_lanes) GRAFT_LAMBDA {
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, Vectors)
                finish_vector(how, sums[i][j], i, j * lanes, j + 1 < Vectors ? lanes : last_lanes);
    };
    if (HWY_UNLIKELY(cols < Vectors * lanes))
        finish_all(finish, cols - (Vectors - 1) * lanes);
    else if (finish.residual != nullptr)
        finish_all(finish, lanes);
    else
        finish_all({.out = finish.out,
                    .out_stride = finish.out_stride,
                    .low = finish.low,
                    .high = finish.high},
                   lanes);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
