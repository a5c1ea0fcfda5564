// Brings in memory that will be needed soon, a few lines at a time.
#pragma once

#include <algorithm>

#include "kernels/simd/product.hpp"

namespace graft::simd {

/// Walks four sequences of addresses side by side: memory delivers more to several than to one.
/// They are four runs of the region, or the halves of two, or the quarters of one. A turn
/// prefetches one cache line of each.
class prefetcher_t {
public:
    prefetcher_t() = default;
    /// Spreads the region over so many steps of the caller's work.
    prefetcher_t(const lookahead_t &region, int64_t steps)
        : first_(region.first), steps_(std::max<int64_t>(steps, 1)) {
        if (region.runs == 0) return;
        const int64_t pieces_per_run = region.runs > 2 ? 1 : sequences / region.runs;
        piece_bytes_ = round_up(ceil_div(region.run_bytes, pieces_per_run), cache_line);
        to_second_ = pieces_per_run > 1 ? piece_bytes_ : region.run_stride;
        to_third_ = pieces_per_run == 2 ? region.run_stride : 2 * to_second_;
        turns_ = ceil_div(region.runs, sequences) * (piece_bytes_ / cache_line);
        const int64_t steps_per_turn = steps_ / std::max<int64_t>(turns_, 1);
        interval_ =
            std::max(steps_per_turn / interval_unit * interval_unit, int64_t{interval_unit});
    }

    bool is_idle() const { return turns_ == 0; }
    /// How many steps are worth a call of `advance`: a multiple of 16.
    int64_t interval() const { return interval_; }

    /// Takes the turns that fall due in so many steps: `turns_ / steps_` for each, with the
    /// fraction carried over so that no division is needed.
    [[gnu::always_inline]] void advance(int64_t steps = 1) {
        int64_t due = due_ + steps * turns_;
        int64_t offset = offset_;
        for (; due > 0; due -= steps_) {
            const std::byte *line = first_ + offset;
            __builtin_prefetch(line, for_reading, into_l2);
            __builtin_prefetch(line + to_second_, for_reading, into_l2);
            __builtin_prefetch(line + to_third_, for_reading, into_l2);
            __builtin_prefetch(line + to_third_ + to_second_, for_reading, into_l2);
            offset += cache_line;
            if (offset < piece_bytes_) continue;
            // On to the next four runs.
            offset = 0;
            first_ += 2 * to_third_;
        }
        due_ = due;
        offset_ = offset;
    }

private:
    static constexpr int64_t sequences = 4;
    /// Callers unroll their loops, so an interval has to be a whole number of their iterations.
    static constexpr int64_t interval_unit = 16;
    /// Longer than any caller's loop, which an idle prefetcher thus never interrupts.
    static constexpr int64_t never = 1 << 30;
    // The arguments of __builtin_prefetch.
    static constexpr int for_reading = 0;
    static constexpr int into_l2 = 2;

    const std::byte *first_ = nullptr; ///< The start of the first sequence's current piece.
    int64_t piece_bytes_ = 0;
    int64_t to_second_ = 0; ///< Bytes from the first sequence to the second, and third to fourth.
    int64_t to_third_ = 0;  ///< Bytes from the first sequence to the third.
    int64_t turns_ = 0;     ///< For the whole region.
    int64_t steps_ = 1;     ///< Of the caller's whole work.
    int64_t interval_ = never;
    int64_t due_ = 0;    ///< The turns that are owed, times `steps_`.
    int64_t offset_ = 0; ///< Bytes done of the current pieces.
};

} // namespace graft::simd
