// The inner loops of interpolation, on lines of pixels in f32.
#pragma once

#include <cstdint>

namespace graft::simd {

/// Blended lines, and the lists of a job, have room for so many more elements.
inline constexpr int64_t resampling_overrun = 16;

/// Result pixel x is source pixel `first[x]`, or its blend with `second[x]`.
struct line_job_t {
    const float *source; ///< From pixel `origin` on. Nothing past `source_pixels` is read.
    int64_t origin;
    int64_t source_pixels;
    const int32_t *first;
    const int32_t *second;
    const float *share_of_second; ///< Null if only the first counts.
    int64_t pixels;
    int64_t channels;
    bool grows; ///< Whether neighbouring results are at most one source pixel apart.
    float *result;
};

struct resamplers_t {
    /// to = first * (1 - share) + second * share. It may be either of them.
    void (*blend_lines)(const float *first, const float *second, float share, int64_t count,
                        float *to);
    void (*resample_line)(const line_job_t &);
};

resamplers_t resamplers();

} // namespace graft::simd
