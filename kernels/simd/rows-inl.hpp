// Loops along one row of f32, with the ragged end taken care of.
#if defined(GRAFT_SIMD_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_ROWS_INL
#undef GRAFT_SIMD_ROWS_INL
#else
#define GRAFT_SIMD_ROWS_INL
#endif

#include <cmath>

#include "kernels/simd/block_ops.hpp"
#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// The vectors in flight in one turn of a loop: enough to cover the latency of an FMA.
inline constexpr int64_t batch = 4;

/// Walks along a row, or stays on copies of one value. One loop thus serves every broadcast.
class reader_t {
public:
    HWY_INLINE reader_t(const float *row) : next_(row), mask_(-1) {}
    HWY_INLINE reader_t(const float *row, bool narrow, float (&copies)[batch * lanes])
        : reader_t(row) {
        if (!narrow) return;
        const vector_t value = splat(*row);
        GRAFT_UNROLLED(i, batch)
            store(value, copies + i * lanes);
        next_ = copies;
        mask_ = 0;
    }

    HWY_INLINE const float *next() const { return next_; }
    HWY_INLINE void advance(int64_t count) { next_ += count & mask_; }

private:
    const float *next_;
    int64_t mask_; ///< All ones to walk, and zero to stay.
};

/// Prefetches other rows in step with a loop, so that memory is busy while the loop computes.
class follower_t {
public:
    follower_t() = default;
    HWY_INLINE follower_t(const operands_t &operands, const block_t *blocks, int64_t row,
                          int64_t col = 0) {
        if (operands.ahead[0] < 0) return;
        first_ = blocks[operands.ahead[0]].row(row) + col;
        second_ = operands.ahead[1] < 0 ? nullptr : blocks[operands.ahead[1]].row(row) + col;
    }

    HWY_INLINE void pass_batch() {
        if (first_ == nullptr) return;
        prefetch_batch(first_);
        if (second_ != nullptr) prefetch_batch(second_);
    }

private:
    static HWY_INLINE void prefetch_batch(const float *&next) {
        constexpr int64_t floats_per_line = 16;
        GRAFT_UNROLLED(line, batch * lanes / floats_per_line)
            __builtin_prefetch(next + line * floats_per_line);
        next += batch * lanes;
    }

    const float *first_ = nullptr;
    const float *second_ = nullptr;
};

/// result[i] = function(inputs[i]...). The result may be one of the inputs.
template <class Function, class... Readers>
HWY_INLINE void map_row(float *result, int64_t cols, follower_t follower, const Function &function,
                        Readers... inputs) {
    for (; cols >= batch * lanes; cols -= batch * lanes, result += batch * lanes) {
        follower.pass_batch();
        vector_t values[batch];
        GRAFT_UNROLLED(i, batch)
            values[i] = function(load(inputs.next() + i * lanes)...);
        // GCC would shuffle the stores, which costs a stream to memory a tenth of its speed.
        GRAFT_UNROLLED(i, batch) {
            store(values[i], result + i * lanes);
            HWY_FENCE;
        }
        (inputs.advance(batch * lanes), ...);
    }
    for (; cols > 0; cols -= lanes, result += lanes) {
        const bool whole = cols >= lanes;
        const vector_t value =
            function((whole ? load(inputs.next()) : load_first(inputs.next(), cols))...);
        whole ? store(value, result) : store_first(value, result, cols);
        (inputs.advance(lanes), ...);
    }
}

/// Calls `step(accumulator, x)` for each vector of the row, with accumulators 0 to `batch` - 1 in
/// turn. Lanes past the end hold `padding`.
template <class Step>
HWY_INLINE void scan_row(const float *row, int64_t cols, float padding, const Step &step) {
    int64_t col = 0;
    for (; col + batch * lanes <= cols; col += batch * lanes)
        GRAFT_UNROLLED(i, batch)
            step(i, load(row + col + i * lanes));
    for (; col + lanes <= cols; col += lanes)
        step(0, load(row + col));
    if (col < cols) step(1, hn::LoadNOr(splat(padding), f32s, row + col, cols - col));
}

/// Folds the row into the lanes of one vector.
template <class Combine>
HWY_INLINE vector_t fold_row(const float *row, int64_t cols, float identity,
                             const Combine &combine) {
    vector_t parts[batch];
    GRAFT_UNROLLED(i, batch)
        parts[i] = splat(identity);
    scan_row(row, cols, identity,
             [&](int64_t i, vector_t x) GRAFT_LAMBDA { parts[i] = combine(parts[i], x); });
    return combine(combine(parts[0], parts[1]), combine(parts[2], parts[3]));
}

/// What to subtract before exponentiating: the largest element, NaN or not.
HWY_INLINE float row_peak(const float *row, int64_t cols) {
    const auto larger = [](vector_t a, vector_t b) GRAFT_LAMBDA { return hn::Max(a, b); };
    return hn::ReduceMax(f32s, fold_row(row, cols, -infinity, larger));
}

/// result[i] = e^(row[i] - peak), with their sum returned. A peak of -inf gives zeros.
HWY_INLINE float exponentiate_row(const float *row, float *result, int64_t cols, float peak,
                                  follower_t follower = {}) {
    const vector_t shift = splat(peak == -infinity ? 0.0F : peak);
    vector_t sum = hn::Zero(f32s);
    int64_t col = 0;
    for (; col + batch * lanes <= cols; col += batch * lanes) {
        follower.pass_batch();
        vector_t terms[batch];
        GRAFT_UNROLLED(i, batch)
            terms[i] = softmax_term(load(row + col + i * lanes) - shift);
        GRAFT_UNROLLED(i, batch)
            store(terms[i], result + col + i * lanes);
        sum += (terms[0] + terms[1]) + (terms[2] + terms[3]);
    }
    for (; col < cols; col += lanes) {
        const bool whole = col + lanes <= cols;
        const vector_t x =
            whole ? load(row + col) : hn::LoadNOr(splat(-infinity), f32s, row + col, cols - col);
        const vector_t term = softmax_term(x - shift);
        whole ? store(term, result + col) : store_first(term, result + col, cols - col);
        sum += term;
    }
    return hn::ReduceSum(f32s, sum);
}

HWY_INLINE void scale_row(float *row, int64_t cols, float factor) {
    map_row(
        row, cols, {}, [=](vector_t x) GRAFT_LAMBDA { return x * splat(factor); }, reader_t(row));
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
