// A softmax over rows that arrive a block of columns at a time.
#pragma once

#include "base/range.hpp"

namespace graft::simd {

/// For each row: its largest score so far, the sum of e^(score - peak), and the values weighted by
/// those same terms.
struct softmax_state_t {
    float *peaks;
    float *sums;
    float *weighted;
    int64_t stride; ///< Of `weighted`, and a whole number of vectors.

    softmax_state_t from_row(int64_t row) const {
        return {peaks + row, sums + row, weighted + row * stride, stride};
    }
};

struct scores_t {
    float *data;
    int64_t stride; ///< A whole number of vectors.
    int64_t rows;
    int64_t cols;
};

struct online_softmax_t {
    /// Turns the scores into e^(score - peak) and adds them to the sums. Where a peak rises, what
    /// the row has gathered is scaled down to match.
    void (*absorb)(const scores_t &, const softmax_state_t &);
    /// Folds the state of the same rows over other columns into `into`.
    void (*merge)(const softmax_state_t &into, const softmax_state_t &other, int64_t rows);
    /// Divides the weighted values by the sums.
    void (*normalize)(const softmax_state_t &, int64_t rows, bool inf_as_zero);
    /// Sets all scores to NaN.
    void (*blank)(const scores_t &);
    /// Covers the columns that have a NaN, or a score that `absorb` would not turn into zero.
    range_t (*live_columns)(const scores_t &, const float *peaks);
};

online_softmax_t online_softmax();

} // namespace graft::simd
