#include "kernels/simd/online_softmax.hpp"

#include "kernels/simd/block_ops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/online_softmax.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The rescaling step of the online softmax: if `peak` is a new maximum, what the row has gathered
/// is multiplied by e^(old peak - new peak). A NaN is no peak. It shows in the row's sum instead.
HWY_INLINE void raise_peak(const softmax_state_t &row, float peak) {
    if (!(peak > *row.peaks)) return;
    if (*row.sums != 0) {
        const float factor = hn::GetLane(exp_of_negative(splat(*row.peaks - peak)));
        *row.sums *= factor;
        scale_row(row.weighted, row.stride, factor);
    }
    *row.peaks = peak;
}

void absorb(const scores_t &scores, const softmax_state_t &state) {
    // Padding the rows to whole vectors spares each pass a ragged end.
    const int64_t cols = round_up(scores.cols, lanes);
    if (cols != scores.cols) {
        const auto is_score = hn::FirstN(f32s, scores.cols % lanes);
        for (int64_t row = 0; row < scores.rows; ++row) {
            float *last = scores.data + row * scores.stride + cols - lanes;
            store(hn::IfThenElse(is_score, load(last), splat(-infinity)), last);
        }
    }
    // In two loops, so that no exponential waits for the reduction of its own row's peak.
    for (int64_t row = 0; row < scores.rows; ++row)
        raise_peak(state.from_row(row), row_peak(scores.data + row * scores.stride, cols));
    for (int64_t row = 0; row < scores.rows; ++row) {
        float *terms = scores.data + row * scores.stride;
        state.sums[row] += exponentiate_row(terms, terms, cols, state.peaks[row]);
    }
}

void merge(const softmax_state_t &into, const softmax_state_t &other, int64_t rows) {
    for (int64_t row = 0; row < rows; ++row) {
        const softmax_state_t total = into.from_row(row);
        const softmax_state_t part = other.from_row(row);
        // Once both have the same peak, their terms can be added.
        raise_peak(total, *part.peaks);
        raise_peak(part, *total.peaks);
        *total.sums += *part.sums;
        map_row(
            total.weighted, total.stride, {},
            [](vector_t a, vector_t b) GRAFT_LAMBDA { return a + b; }, reader_t(total.weighted),
            reader_t(part.weighted));
    }
}

void normalize(const softmax_state_t &state, int64_t rows, bool inf_as_zero) {
    for (int64_t row = 0; row < rows; ++row) {
        const softmax_total_t total(state.peaks[row], state.sums[row], inf_as_zero);
        scale_row(state.weighted + row * state.stride, state.stride, total.scale());
    }
}

void blank(const scores_t &scores) {
    for (int64_t row = 0; row < scores.rows; ++row)
        for (int64_t col = 0; col < scores.cols; col += lanes)
            store(splat(not_a_number), scores.data + row * scores.stride + col);
}

range_t live_columns(const scores_t &scores, const float *peaks) {
    // Whether e^(score - peak) is zero in every row, for the vector of columns at `col`.
    const auto is_dead = [&](int64_t col) GRAFT_LAMBDA {
        auto dead = hn::FirstN(f32s, lanes);
        for (int64_t row = 0; row < scores.rows; ++row) {
            const vector_t score = load(scores.data + row * scores.stride + col);
            const auto is_masked = hn::Eq(score, splat(-infinity));
            const auto underflows = hn::Lt(score - splat(peaks[row]), splat(exp_underflow));
            dead = hn::And(dead, hn::Or(is_masked, underflows));
        }
        const auto is_score = hn::FirstN(f32s, std::min(lanes, scores.cols - col));
        return hn::AllFalse(f32s, hn::AndNot(dead, is_score));
    };
    int64_t begin = 0;
    int64_t end = round_up(scores.cols, lanes);
    while (end > 0 && is_dead(end - lanes))
        end -= lanes;
    while (begin < end && is_dead(begin))
        begin += lanes;
    return {begin, std::min(end, scores.cols) - begin};
}

online_softmax_t select_online_softmax() {
    return {&absorb, &merge, &normalize, &blank, &live_columns};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_online_softmax);

online_softmax_t online_softmax() {
    return HWY_DYNAMIC_DISPATCH(select_online_softmax)();
}

} // namespace graft::simd
#endif
