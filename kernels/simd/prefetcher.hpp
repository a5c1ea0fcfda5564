// Brings in memory that will be needed soon, a few lines at a time.
#pragma once

#include <algorithm>

#include "kernels/simd/microkernels.hpp"

namespace graft::simd {

/// Walks four runs side by side: memory delivers more to several streams than to one.
class prefetcher_t {
public:
    prefetcher_t() = default;
    /// Spreads the region over so many calls of `advance`.
    prefetcher_t(const lookahead_t &region, int64_t calls) : region_(region) {
        if (region.runs == 0) return;
        turns_ = ceil_div(region.runs, streams) * ceil_div(region.run_bytes, cache_line);
        calls_ = std::max<int64_t>(calls, 1);
    }

    bool is_idle() const { return turns_ == 0; }

    [[gnu::always_inline]] void advance() {
        int64_t due = due_ + turns_, offset = offset_;
        for (; due > 0; due -= calls_) {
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
    int64_t turns_ = 0, calls_ = 1, due_ = 0, offset_ = 0;
};

} // namespace graft::simd
