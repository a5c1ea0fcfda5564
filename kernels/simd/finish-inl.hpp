// Carries out a finish_t on one vector of sums that have their bias already.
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

/// `count` is how many columns there are from this one on.
HWY_INLINE vector_t load_up_to(const float *from, int64_t count) {
    return HWY_LIKELY(count >= lanes) ? load(from) : load_first(from, count);
}

HWY_INLINE void finish_vector(const finish_t &finish, vector_t sum, int64_t row, int64_t col,
                              int64_t count) {
    if (finish.residual != nullptr)
        sum += load_up_to(finish.residual + row * finish.residual_stride + col, count);
    sum = clamp(sum, finish.low, finish.high);
    float *to = finish.out + row * finish.out_stride + col;
    HWY_LIKELY(count >= lanes) ? store(sum, to) : store_first(sum, to, count);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
