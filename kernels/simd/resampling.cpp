#include "kernels/simd/resampling.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/resampling.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

HWY_INLINE vector_t blend(vector_t first, vector_t second, vector_t share) {
    return hn::MulAdd(second, share, first * (splat(1) - share));
}

void blend_lines(const float *first, const float *second, float share, int64_t count, float *to) {
    for (int64_t i = 0; i < count; i += lanes)
        store(blend(load_up_to(first + i, count - i), load_up_to(second + i, count - i),
                    splat(share)),
              to + i);
}

/// The vectors run across the channels. A ragged one spills into the next pixel, if there is one.
template <bool Blends>
HWY_INLINE void resample_pixels(const line_job_t &job) {
    const int64_t channels = job.channels;
    float *to = job.result;
    for (int64_t x = 0; x < job.pixels; ++x, to += channels) {
        const int64_t first = (job.first[x] - job.origin) * channels;
        const int64_t second = (job.second[x] - job.origin) * channels;
        const vector_t share = splat(Blends ? job.share_of_second[x] : 0);
        const auto value_at = [&](int64_t channel, const auto &load_at) GRAFT_LAMBDA {
            const vector_t value = load_at(first + channel);
            return Blends ? blend(value, load_at(second + channel), share) : value;
        };
        const auto whole = [&](int64_t at) GRAFT_LAMBDA { return load(job.source + at); };
        const auto ragged = [&](int64_t at) GRAFT_LAMBDA {
            return load_up_to(job.source + at, job.source_pixels * channels - at);
        };
        int64_t channel = 0;
#pragma GCC unroll 2
        for (; channel + lanes <= channels; channel += lanes)
            store(value_at(channel, whole), to + channel);
        if (channel < channels)
            store_up_to(value_at(channel, ragged), to + channel,
                        (job.pixels - x) * channels - channel);
    }
}

/// With one channel, the vectors run along the line.
template <bool Blends>
HWY_INLINE void resample_plane(const line_job_t &job) {
    for (int64_t x = 0; x < job.pixels; x += lanes) {
        const auto pick = [&](const int32_t *list) GRAFT_LAMBDA {
            const int64_t least = list[x] - job.origin;
            const integers_t wanted = hn::LoadU(s32s, list + x) - hn::Set(s32s, list[x]);
            const int64_t left = job.source_pixels - least;
            if (job.grows)
                return hn::TableLookupLanes(load_up_to(job.source + least, left),
                                            hn::IndicesFromVec(f32s, wanted));
            // The lanes past the job's end may want more than it has.
            const integers_t last = hn::Set(s32s, static_cast<int32_t>(left - 1));
            return hn::GatherIndex(f32s, job.source + least, hn::Min(wanted, last));
        };
        const vector_t value = pick(job.first);
        store_up_to(Blends ? blend(value, pick(job.second), load(job.share_of_second + x)) : value,
                    job.result + x, job.pixels - x);
    }
}

void resample_line(const line_job_t &given) {
    const line_job_t job = given; // No store can alias a copy.
    const bool blends = job.share_of_second != nullptr;
    if (job.channels == 1) return blends ? resample_plane<true>(job) : resample_plane<false>(job);
    return blends ? resample_pixels<true>(job) : resample_pixels<false>(job);
}

resamplers_t select_resamplers() {
    return {&blend_lines, &resample_line};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_resamplers);

resamplers_t resamplers() {
    return HWY_DYNAMIC_DISPATCH(select_resamplers)();
}

} // namespace graft::simd
#endif
