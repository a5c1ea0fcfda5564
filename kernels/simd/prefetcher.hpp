// Brings in memory that will be needed soon, a few lines at a time.
#pragma once

#include <algorithm>

#include "kernels/simd/microkernels.hpp"

namespace graft::simd {

/// Walks four streams side by side: memory delivers more to several than to one. They are four
/// runs, or the halves of two, or the quarters of one.
class prefetcher_t {
public:
    prefetcher_t() = default;
    /// Spreads the region over so many steps of the caller's work.
    prefetcher_t(const lookahead_t &region, int64_t steps)
        : first_(region.first), steps_(std::max<int64_t>(steps, 1)) {
        if (region.runs == 0) return;
        const int64_t pieces = region.runs > 2 ? 1 : 4 / region.runs;
        length_ = round_up(ceil_div(region.run_bytes, pieces), cache_line);
        near_ = pieces > 1 ? length_ : region.run_stride;
        far_ = pieces == 2 ? region.run_stride : 2 * near_;
        turns_ = ceil_div(region.runs, 4) * (length_ / cache_line);
        interval_ = std::max(steps_ / std::max<int64_t>(turns_, 1) / 16 * 16, int64_t{16});
    }

    bool is_idle() const { return turns_ == 0; }
    /// How many steps are worth a call of `advance`: a multiple of 16.
    int64_t interval() const { return interval_; }

    [[gnu::always_inline]] void advance(int64_t steps = 1) {
        int64_t due = due_ + steps * turns_, offset = offset_;
        for (; due > 0; due -= steps_) {
            const std::byte *line = first_ + offset;
            __builtin_prefetch(line, 0, 2);
            __builtin_prefetch(line + near_, 0, 2);
            __builtin_prefetch(line + far_, 0, 2);
            __builtin_prefetch(line + far_ + near_, 0, 2);
            offset += cache_line;
            if (offset < length_) continue;
            offset = 0;
            first_ += 2 * far_;
        }
        due_ = due;
        offset_ = offset;
    }

private:
    const std::byte *first_ = nullptr;
    int64_t length_ = 0;
    int64_t near_ = 0, far_ = 0; ///< From the first stream to the second and to the third.
    int64_t turns_ = 0, steps_ = 1, interval_ = 1 << 30, due_ = 0, offset_ = 0;
};

} // namespace graft::simd
