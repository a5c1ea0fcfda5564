// Layer norm and RMS norm, as instructions of a row program.
#if defined(GRAFT_SIMD_NORMS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_NORMS_INL
#undef GRAFT_SIMD_NORMS_INL
#else
#define GRAFT_SIMD_NORMS_INL
#endif

#include <algorithm>

#include "kernels/simd/row_statistics-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

struct statistics_t {
    double mean;
    double variance;
};

/// The slow path, for a row whose squares overflow or underflow in f32. Here and below, `Centered`
/// means a layer norm, which subtracts the mean, as opposed to an RMS norm.
template <bool Centered>
HWY_NOINLINE statistics_t normalize_in_f64(const float *source, float *result, int64_t cols,
                                           double epsilon, block_t gamma, block_t beta) {
    const auto count = static_cast<double>(cols);
    const double mean = Centered ? moments_in_f64(source, cols).sum / count : 0;
    const double variance = moments_in_f64(source, cols, mean).squares / count;
    const double scale = 1 / std::sqrt(variance + epsilon);
    for (int64_t col = 0; col < cols; ++col) {
        const float gain = gamma.data[gamma.narrow ? 0 : col];
        const float bias = beta.data[beta.narrow ? 0 : col];
        result[col] = static_cast<float>((source[col] - mean) * scale * gain + bias);
    }
    return {mean, variance};
}

/// What normalizes one row: (x - center - offset) * scale.
struct row_norm_t {
    float center; ///< Zero, or the mean rounded to f32.
    float offset; ///< The rest of the mean.
    float scale;  ///< 1 / sqrt(variance + epsilon)
    statistics_t statistics;
    bool needs_f64;
};

/// `raw` are the row's moments around zero, which serve unless the mean is large beside the spread.
/// Then a second pass goes around the mean, and `offset` is the part of it that f32 cannot hold.
template <bool Centered>
HWY_INLINE row_norm_t plan_norm(const float *row, int64_t cols, moments_t raw, float epsilon) {
    const auto count = static_cast<double>(cols);
    double center = 0;
    double offset = raw.sum / count;
    double mean_square = raw.squares / count;
    // Subtracting the squared mean would then cancel more than one bit of the mean square.
    const bool mean_dominates = Centered && 2 * offset * offset > mean_square;
    if (mean_dominates) {
        center = static_cast<float>(offset);
        const moments_t centered =
            moments<wanted_t::around_center>(row, cols, static_cast<float>(center));
        offset = centered.sum / count;
        mean_square = centered.squares / count;
    }
    const double variance = std::max(mean_square - offset * offset, 0.0);
    return {.center = static_cast<float>(center),
            .offset = static_cast<float>(offset),
            .scale = 1 / std::sqrt(static_cast<float>(variance + epsilon)),
            .statistics = {.mean = center + offset, .variance = variance},
            .needs_f64 = !std::isfinite(mean_square) || variance + epsilon < least_square};
}

template <bool Centered>
HWY_INLINE void normalize_row(const operands_t &operands, const block_t *blocks, int64_t row,
                              int64_t cols, const row_norm_t &norm) {
    // Gamma and beta are the inputs after the source. One that is absent is a broadcast 1 or 0.
    float neutral[] = {1.0F, 0.0F};
    const auto affine = [&](int which) -> block_t {
        const int input = operands.inputs[1 + which];
        if (input < 0) return {neutral + which, 0, true};
        return {blocks[input].row(row), 0, blocks[input].narrow};
    };
    const block_t gamma = affine(0);
    const block_t beta = affine(1);
    const float *source = blocks[operands.inputs[0]].row(row);
    float *result = blocks[operands.result].row(row);

    statistics_t found = norm.statistics;
    if (norm.needs_f64) {
        found = normalize_in_f64<Centered>(source, result, cols, operands.a, gamma, beta);
    } else {
        const vector_t center = splat(norm.center);
        const vector_t scale = splat(norm.scale);
        const vector_t shift = splat(norm.offset * norm.scale);
        const auto normalize = [&](vector_t x, vector_t gain, vector_t bias) GRAFT_LAMBDA {
            return Centered ? hn::MulAdd(hn::MulSub(x - center, scale, shift), gain, bias)
                            : x * scale * gain;
        };
        HWY_ALIGN float copies[2][batch * lanes];
        map_row(result, cols, {operands, blocks, row}, normalize, reader_t(source),
                reader_t(gamma.data, gamma.narrow, copies[0]),
                reader_t(beta.data, beta.narrow, copies[1]));
    }
    put_statistic(operands, blocks, mean_output, row, found.mean);
    put_statistic(operands, blocks, variance_output, row, found.variance);
}

/// So many rows go through each stage of a norm together.
inline constexpr int64_t norm_band = 16;
/// Short rows are taken so many at a time, and their statistics are the lanes of one vector.
inline constexpr int64_t quad = 4;
inline constexpr hn::FixedTag<float, quad> quads;
using quad_t = hn::Vec<decltype(quads)>;

template <class D>
HWY_INLINE quad_t add_blocks(D /*floats*/, hn::Vec<D> blocks) {
    if constexpr (hn::MaxLanes(D()) == quad) {
        return blocks;
    } else {
        const hn::Half<D> half;
        return add_blocks(half, hn::LowerHalf(half, blocks) + hn::UpperHalf(half, blocks));
    }
}

/// Lane i is the sum of the lanes of `parts[i]`, divided by `count`.
HWY_INLINE quad_t means_of(vector_t (&parts)[quad], int64_t count) {
    transpose_blocks(parts);
    const quad_t sums = add_blocks(f32s, (parts[0] + parts[1]) + (parts[2] + parts[3]));
    return sums / hn::Set(quads, static_cast<float>(count));
}

/// As `row_norm_t`, for four rows.
struct quad_norm_t {
    float center[quad];
    float offset[quad];
    float scale[quad];
    float variance[quad];
    bool needs_f64;
};

/// Calls `visit(i, x)` for the vectors of row i less its center, with zeros past the end.
template <class Visit>
HWY_INLINE void scan_quad(const block_t &rows, int64_t cols, const float (&center)[quad],
                          const Visit &visit) {
    int64_t col = 0;
    for (; col + lanes <= cols; col += lanes)
        GRAFT_UNROLLED(i, quad)
            visit(i, load(rows.row(i) + col) - splat(center[i]));
    if (col < cols)
        GRAFT_UNROLLED(i, quad)
            visit(i, hn::LoadNOr(splat(center[i]), f32s, rows.row(i) + col, cols - col) -
                         splat(center[i]));
}

HWY_INLINE void center_quad(const block_t &rows, int64_t cols, quad_norm_t &norm) {
    vector_t sums[quad];
    std::ranges::fill(sums, hn::Zero(f32s));
    scan_quad(rows, cols, {}, [&](int64_t i, vector_t x) GRAFT_LAMBDA { sums[i] += x; });
    hn::StoreU(means_of(sums, cols), quads, norm.center);
}

template <bool Centered>
HWY_INLINE void scale_quad(const block_t &rows, int64_t cols, float epsilon, quad_norm_t &norm) {
    vector_t sums[quad];
    vector_t squares[quad];
    GRAFT_UNROLLED(i, quad)
        sums[i] = squares[i] = hn::Zero(f32s);
    scan_quad(rows, cols, norm.center, [&](int64_t i, vector_t x) GRAFT_LAMBDA {
        sums[i] += x;
        squares[i] = hn::MulAdd(x, x, squares[i]);
    });
    const quad_t offset = Centered ? means_of(sums, cols) : hn::Zero(quads);
    const quad_t mean_square = means_of(squares, cols);
    const quad_t variance = hn::ZeroIfNegative(hn::NegMulAdd(offset, offset, mean_square));
    const quad_t divisor = variance + hn::Set(quads, epsilon);
    hn::StoreU(offset, quads, norm.offset);
    hn::StoreU(variance, quads, norm.variance);
    hn::StoreU(hn::Set(quads, 1) / hn::Sqrt(divisor), quads, norm.scale);
    const auto is_in_range = hn::Ge(divisor, hn::Set(quads, static_cast<float>(least_square)));
    norm.needs_f64 = !hn::AllTrue(quads, hn::And(hn::IsFinite(mean_square), is_in_range));
}

template <bool Centered>
HWY_INLINE void normalize_quad(const operands_t &operands, const block_t *blocks, int64_t first,
                               int64_t cols, const quad_norm_t &norm) {
    const block_t source = blocks[operands.inputs[0]];
    const block_t result = blocks[operands.result];
    for (int64_t col = 0; col < cols; col += lanes) {
        const auto affine = [&](int input, float neutral) GRAFT_LAMBDA {
            if (input < 0) return splat(neutral);
            const block_t &values = blocks[input];
            return values.narrow ? splat(*values.data) : load_up_to(values.data + col, cols - col);
        };
        const vector_t gain = affine(operands.inputs[1], 1);
        const vector_t bias = affine(operands.inputs[2], 0);
        GRAFT_UNROLLED(i, quad) {
            vector_t x = load_up_to(source.row(first + i) + col, cols - col);
            if (Centered) x = x - splat(norm.center[i]) - splat(norm.offset[i]);
            x *= splat(norm.scale[i]);
            store_up_to(Centered ? hn::MulAdd(x, gain, bias) : x * gain,
                        result.row(first + i) + col, cols - col);
        }
    }
    for (int64_t i = 0; i < quad && operands.statistics[mean_output] >= 0; ++i)
        put_statistic(operands, blocks, mean_output, first + i, norm.center[i] + norm.offset[i]);
    for (int64_t i = 0; i < quad && operands.statistics[variance_output] >= 0; ++i)
        put_statistic(operands, blocks, variance_output, first + i, norm.variance[i]);
}

/// Returns false, and does nothing, if a row needs f64.
template <bool Centered>
HWY_INLINE bool normalize_short_rows(const operands_t &operands, const block_t *blocks,
                                     int64_t first, int64_t count, int64_t cols) {
    const block_t source = blocks[operands.inputs[0]];
    const auto rows_of = [&](int64_t i) {
        return block_t{source.row(first + i * quad), source.stride, false};
    };
    quad_norm_t norms[norm_band / quad] = {};
    for (int64_t i = 0; Centered && i < count / quad; ++i)
        center_quad(rows_of(i), cols, norms[i]);
    for (int64_t i = 0; i < count / quad; ++i)
        scale_quad<Centered>(rows_of(i), cols, operands.a, norms[i]);
    if (std::ranges::any_of(norms, &quad_norm_t::needs_f64)) return false;
    for (int64_t i = 0; i < count / quad; ++i) {
        const quad_norm_t &norm = norms[i];
        if (cols < batch * lanes) {
            normalize_quad<Centered>(operands, blocks, first + i * quad, cols, norm);
            continue;
        }
        // Rows of several lines are stored faster one after the other.
        for (int64_t row = 0; row < quad; ++row)
            normalize_row<Centered>(
                operands, blocks, first + i * quad + row, cols,
                {.center = norm.center[row],
                 .offset = norm.offset[row],
                 .scale = norm.scale[row],
                 .statistics = {norm.center[row] + norm.offset[row], norm.variance[row]},
                 .needs_f64 = false});
    }
    return true;
}

/// Each stage runs over several rows, so that their long chains of latencies overlap.
template <bool Centered>
void norm_block(const operands_t &operands, const block_t *blocks, int64_t rows, int64_t cols) {
    // Up to here, the statistics of a row on its own take longer than the passes over it.
    constexpr int64_t short_row = 128;
    const auto is_same_in_all_rows = [&](int input) {
        return input < 0 || blocks[input].stride == 0;
    };
    const bool has_short_rows = cols <= short_row && is_same_in_all_rows(operands.inputs[1]) &&
                                is_same_in_all_rows(operands.inputs[2]);
    const block_t source = blocks[operands.inputs[0]];
    for (int64_t first = 0, count = 0; first < rows; first += count) {
        count = std::min(norm_band, rows - first);
        if (has_short_rows && count >= quad) {
            count = count / quad * quad;
            if (normalize_short_rows<Centered>(operands, blocks, first, count, cols)) continue;
        }
        moments_t raw[norm_band];
        row_norm_t norms[norm_band];
        for (int64_t i = 0; i < count; ++i)
            raw[i] =
                moments<Centered ? wanted_t::both : wanted_t::squares>(source.row(first + i), cols);
        for (int64_t i = 0; i < count; ++i)
            norms[i] = plan_norm<Centered>(source.row(first + i), cols, raw[i], operands.a);
        for (int64_t i = 0; i < count; ++i)
            normalize_row<Centered>(operands, blocks, first + i, cols, norms[i]);
    }
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
