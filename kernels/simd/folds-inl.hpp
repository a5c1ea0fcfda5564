// A fold reduces the taps of one window: `add` takes each, and `result` gives the output.
#if defined(GRAFT_SIMD_FOLDS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_FOLDS_INL
#undef GRAFT_SIMD_FOLDS_INL
#else
#define GRAFT_SIMD_FOLDS_INL
#endif

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Max may drop a NaN, so NaNs are kept apart as a mask of ones, which is a NaN too.
struct maximum_t {
    HWY_INLINE maximum_t() : largest(splat(-infinity)), nans(hn::Zero(f32s)) {}

    HWY_INLINE void add(vector_t x) {
        largest = hn::Max(largest, x);
        nans = hn::VecFromMask(f32s, hn::IsEitherNaN(nans, x));
    }
    HWY_INLINE vector_t result(float /*divisor*/) const { return hn::Or(largest, nans); }

    vector_t largest;
    vector_t nans;
};

struct average_t {
    HWY_INLINE average_t() : sum(hn::Zero(f32s)) {}

    HWY_INLINE void add(vector_t x) { sum += x; }
    HWY_INLINE vector_t result(float divisor) const { return sum / splat(divisor); }

    vector_t sum;
};

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
