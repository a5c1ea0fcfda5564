// Brings in memory that will be needed soon, a few lines at a time.
#pragma once

#include <algorithm>

#include "kernels/simd/microkernels.hpp"

namespace graft::simd {

/// Walks four runs side by side: memory delivers more to several streams than to one.
class prefetcher_t {
public:
    prefetcher_t() = default;
    /// Spreads the region over so many steps of the caller's work.
    prefetcher_t(const lookahead_t &region, int64_t steps) : region_(region) {
        if (region.runs == 0) return;
        turns_ = ceil_div(region.runs, streams) * ceil_div(region.run_bytes, cache_line);
        steps_ = std::max<int64_t>(steps, 1);
        interval_ = std::max(steps_ / std::max<int64_t>(turns_, 1) / 16 * 16, int64_t{16});
    }

    bool is_idle() const { return turns_ == 0; }
    /// How many steps are worth a call of `advance`: a multiple of 16.
    int64_t interval() const { return interval_; }

    [[gnu::always_inline]] void advance(int64_t steps = 1) {
        int64_t due = due_ + steps * turns_, offset = offset_;
        for (; due > 0; due -= steps_) {
#pragma GCC unroll 4
            for (int64_t run = 0; run < streams; ++run)
                __builtin_prefetch(region_.first + run * region_.run_stride + offset, 0, 2);
            offset += cache_line;
            if (offset < region_.run_bytes) continue;
            offset = 0;
            region_.first += streams * region_.run_stride;
        }
        due_ = due;
        offset_ = offset;
    }

private:
    static constexpr int64_t streams = 4;

    lookahead_t region_;
    int64_t turns_ = 0, steps_ = 1, interval_ = 1 << 30, due_ = 0, offset_ = 0;
};

} // namespace graft::simd
