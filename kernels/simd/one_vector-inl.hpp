// The inner loop for a tile that is only one vector wide.
#if defined(GRAFT_SIMD_ONE_VECTOR_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_ONE_VECTOR_INL
#undef GRAFT_SIMD_ONE_VECTOR_INL
#else
#define GRAFT_SIMD_ONE_VECTOR_INL
#endif

#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Six sums would wait for each other, so odd values of k have their own. Each value of A is used
/// once, so it may be broadcast within the multiply-add, from a pointer with no index.
template <int64_t Rows>
class one_vector_sums_t {
public:
    HWY_INLINE one_vector_sums_t() { clear_tile(sums_); }

    /// Adds `depth` outer products. A and B move on past them.
    template <class T>
    HWY_INLINE void add(const float *(&a)[Rows], const T *&b, int64_t b_stride, int64_t depth) {
        constexpr int64_t unroll = 8;
#pragma GCC unroll 1
        for (; depth >= unroll; depth -= unroll)
            add_some<unroll>(a, b, b_stride);
#pragma GCC unroll 1
        for (; depth >= 2; depth -= 2)
            add_some<2>(a, b, b_stride);
        if (depth > 0) add_some<1>(a, b, b_stride);
    }

    HWY_INLINE void add_to(vector_t (&totals)[Rows][1]) const {
        GRAFT_UNROLLED(i, Rows)
            totals[i][0] += sums_[i][0] + sums_[i][1];
    }

private:
    template <int64_t Depth, class T>
    HWY_INLINE void add_some(const float *(&a)[Rows], const T *&b, int64_t b_stride) {
        GRAFT_UNROLLED(k, Depth) {
            const vector_t weights = load(b);
            conceal(b += b_stride);
            GRAFT_UNROLLED(i, Rows) {
                if constexpr (multiplies_by_lane && Depth % 4 == 0)
                    accumulate(sums_[i][k % 2], word_of_four(a[i] + k / 4 * 4, k % 4), weights);
                else
                    accumulate_broadcast(sums_[i][k % 2], a[i][k], weights);
            }
        }
        GRAFT_UNROLLED(i, Rows)
            conceal(a[i] += Depth);
    }

    vector_t sums_[Rows][2];
};

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
