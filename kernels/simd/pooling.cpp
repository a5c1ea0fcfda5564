#include "kernels/simd/pooling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/pooling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/folds-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// For a window with more taps than one f32 sum holds accurately.
struct long_average_t : long_sum_t {
    HWY_INLINE long_average_t() {} // NOLINT(modernize-use-equals-default): it needs the target.

    HWY_INLINE vector_t result(float divisor) const { return total() / splat(divisor); }
};

/// Pools some pixels by some vectors of channels in registers. Only a tile of one vector may have
/// fewer than all lanes in `last_lanes`.
template <class Fold, int64_t Pixels, int64_t Vectors>
HWY_INLINE void pool_tile(const pooling_job_t &job, int64_t pixel, int64_t channel,
                          int64_t last_lanes) {
    Fold folds[Pixels][Vectors];
    const float *corner = job.corner + pixel * job.window_stride + channel;
    for (int64_t z = 0; z < job.taps[0]; ++z) {
        for (int64_t y = 0; y < job.taps[1]; ++y) {
            const float *tap = corner + z * job.tap_strides[0] + y * job.tap_strides[1];
            for (int64_t x = 0; x < job.taps[2]; ++x, tap += job.tap_strides[2])
                GRAFT_UNROLLED(i, Pixels)
                    GRAFT_UNROLLED(j, Vectors)
                        folds[i][j].add(
                            load_up_to(tap + i * job.window_stride + j * lanes, last_lanes));
        }
    }
    GRAFT_UNROLLED(i, Pixels)
        GRAFT_UNROLLED(j, Vectors)
            store_up_to(folds[i][j].result(job.divisor),
                        job.result + (pixel + i) * job.channels + channel + j * lanes, last_lanes);
}

template <class Fold, int64_t Pixels>
HWY_INLINE void pool_strip(const pooling_job_t &job, int64_t pixel) {
    int64_t channel = 0;
    for (; channel + 2 * lanes <= job.channels; channel += 2 * lanes)
        pool_tile<Fold, Pixels, 2>(job, pixel, channel, lanes);
    for (; channel < job.channels; channel += lanes)
        pool_tile<Fold, Pixels, 1>(job, pixel, channel, job.channels - channel);
}

template <class Fold>
void pool(const pooling_job_t &given) {
    const pooling_job_t job = given; // No store can alias a copy.
    // Three pixels of two vectors are six independent folds, and twelve registers for a maximum.
    constexpr int64_t tile_pixels = 3;
    int64_t pixel = 0;
    for (; pixel + tile_pixels <= job.pixels; pixel += tile_pixels)
        pool_strip<Fold, tile_pixels>(job, pixel);
    for (; pixel < job.pixels; ++pixel)
        pool_strip<Fold, 1>(job, pixel);
}

pooling_microkernel_t select_pooling(bool takes_maximum, int64_t taps) {
    if (takes_maximum) return &pool<maximum_t>;
    return taps > long_sum_t::least_terms ? &pool<long_average_t> : &pool<average_t>;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_pooling);

pooling_microkernel_t pooling_microkernel(bool takes_maximum, int64_t taps) {
    return HWY_DYNAMIC_DISPATCH(select_pooling)(takes_maximum, taps);
}

} // namespace graft::simd
#endif
