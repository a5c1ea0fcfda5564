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

/// Touches only the first `count` lanes, or the whole vector if `count` is larger.
HWY_INLINE void finish_vector(const finish_t &finish, vector_t sum, int64_t row, int64_t col,
                              int64_t count) {
    if (finish.residual != nullptr)
        sum += load_up_to(finish.residual + row * finish.residual_stride + col, count);
    sum = clamp(sum, finish.low, finish.high);
    store_up_to(sum, finish.out + row * finish.out_stride + col, count);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
