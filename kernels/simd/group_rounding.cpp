#include "kernels/simd/group_rounding.hpp"

#include <array>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/group_rounding.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

static_assert(rounded_channels % lanes == 0);

/// Its reciprocal is finite, and no CPU flushes it to zero.
constexpr float least_scale = std::numeric_limits<float>::min();

/// The values (code - zero point) * scale, for one group in each lane.
struct grid_t {
    vector_t scale;
    vector_t zero_point;
};

/// The least and the greatest weight of a group, or zero if that lies beyond them.
struct extent_t {
    vector_t low;
    vector_t high;
};

// A kind of codes has `spans`: over how many steps each trial spreads the extent. The first just
// covers it. Those with more clip the extremes, and those with fewer may suit the other weights.

struct nibble_codes_t {
    static constexpr int64_t per_byte = 2;
    static constexpr float highest = 15;
    /// The fit of the scale covers the gaps. Forty trials gave language models no smaller error.
    static constexpr std::array spans = {15.0F, 14.5F, 15.4F, 15.8F, 16.2F, 16.7F, 17.4F};
};

struct byte_codes_t {
    static constexpr int64_t per_byte = 1;
    static constexpr float highest = 255;
    /// With steps this fine, clipping never pays. Two steps less are another scale in bf16.
    static constexpr std::array spans = {255.0F, 253.0F, 251.0F, 249.0F, 247.0F, 245.0F};
};

/// The nearest that bf16 holds.
HWY_INLINE vector_t storable(vector_t scale) {
    return widen(f32s, narrow<hwy::bfloat16_t>(hn::Max(scale, splat(least_scale))));
}

/// The grid that is centred on the extent, and has `span` steps within it.
template <class Codes>
HWY_INLINE grid_t grid_over(const extent_t &extent, float span) {
    // The width of the extent could overflow.
    const vector_t scale = storable(extent.high * splat(1 / span) - extent.low * splat(1 / span));
    const vector_t middle = splat(0.5F) * (extent.low + extent.high) / scale;
    const vector_t zero_point = splat(Codes::highest / 2) - middle;
    return {scale, hn::Round(hn::Clamp(zero_point, hn::Zero(f32s), splat(Codes::highest)))};
}

/// Finds the nearest points of a grid. It counts in steps from zero, so that nothing overflows.
template <class Codes>
class snapper_t {
public:
    HWY_INLINE explicit snapper_t(const grid_t &grid)
        : steps_per_unit_(splat(1) / grid.scale), first_(hn::Neg(grid.zero_point)),
          last_(splat(Codes::highest) - grid.zero_point) {}

    HWY_INLINE vector_t in_steps(vector_t weight) const { return weight * steps_per_unit_; }
    HWY_INLINE vector_t nearest(vector_t steps) const {
        return hn::Round(hn::Clamp(steps, first_, last_));
    }

private:
    vector_t steps_per_unit_;
    vector_t first_;
    vector_t last_;
};

struct trial_t {
    grid_t grid;
    vector_t error; ///< The sum of importance * error^2, where the error counts in `unit`s.
};

/// Rounds the weights to a grid, and then fits its scale to those codes by least squares.
template <class Codes>
HWY_INLINE trial_t try_grid(const group_rounding_t &job, const float *weights, const grid_t &grid,
                            vector_t unit) {
    const snapper_t<Codes> snapper(grid);
    // Sums over the misses, since those over the weights would cancel in the error.
    vector_t miss_miss = hn::Zero(f32s);
    vector_t miss_point = hn::Zero(f32s);
    vector_t point_point = splat(least_scale); // All points may be zero.
    for (int64_t k = 0; k < job.depth; ++k) {
        const vector_t steps = snapper.in_steps(load(weights + k * rounded_channels));
        const vector_t point = snapper.nearest(steps);
        const vector_t miss = steps - point;
        const vector_t importance = splat(job.importance[k]);
        const vector_t weighted_point = importance * point;
        miss_miss = hn::MulAdd(importance * miss, miss, miss_miss);
        miss_point = hn::MulAdd(weighted_point, miss, miss_point);
        point_point = hn::MulAdd(weighted_point, point, point_point);
    }
    const vector_t fitted = storable(hn::MulAdd(miss_point / point_point, grid.scale, grid.scale));
    // A scale that grows by this share turns each miss into miss - growth * point.
    const vector_t growth = (fitted - grid.scale) / grid.scale;
    const vector_t error = miss_miss + growth * (growth * point_point - splat(2) * miss_point);
    const vector_t step = grid.scale / unit;
    return {{fitted, grid.zero_point}, error * step * step};
}

template <class Codes>
HWY_INLINE grid_t best_grid(const group_rounding_t &job, const float *weights,
                            const extent_t &extent) {
    const grid_t covering = grid_over<Codes>(extent, Codes::highest);
    trial_t best = {covering, hn::Inf(f32s)};
    for (const float span : Codes::spans) {
        const trial_t trial =
            try_grid<Codes>(job, weights, grid_over<Codes>(extent, span), covering.scale);
        const auto is_better = hn::Lt(trial.error, best.error);
        best = {{hn::IfThenElse(is_better, trial.grid.scale, best.grid.scale),
                 hn::IfThenElse(is_better, trial.grid.zero_point, best.grid.zero_point)},
                hn::IfThenElse(is_better, trial.error, best.error)};
    }
    return best.grid;
}

template <class Codes>
HWY_INLINE void replace_with_codes(float *weights, int64_t depth, const grid_t &grid) {
    const snapper_t<Codes> snapper(grid);
    const auto code_at = [&](int64_t k) GRAFT_LAMBDA {
        const vector_t steps = snapper.in_steps(load(weights + k * rounded_channels));
        return snapper.nearest(steps) + grid.zero_point;
    };
    for (int64_t byte = 0; byte < depth / Codes::per_byte; ++byte) {
        vector_t codes = code_at(byte * Codes::per_byte);
        if constexpr (Codes::per_byte == 2)
            codes = hn::MulAdd(code_at(2 * byte + 1), splat(Codes::highest + 1), codes);
        store(codes, weights + byte * rounded_channels);
    }
}

template <class Codes>
void round_groups(const group_rounding_t &job) {
    for (int64_t channel = 0; channel < rounded_channels; channel += lanes) {
        float *const weights = job.weights + channel;
        extent_t extent = {hn::Zero(f32s), hn::Zero(f32s)};
        auto is_finite = hn::FirstN(f32s, lanes);
        for (int64_t k = 0; k < job.depth; ++k) {
            const vector_t given = load(weights + k * rounded_channels) * splat(job.factors[k]);
            const auto is_number = hn::IsFinite(given);
            const vector_t weight = hn::IfThenElseZero(is_number, given);
            store(weight, weights + k * rounded_channels);
            extent = {hn::Min(extent.low, weight), hn::Max(extent.high, weight)};
            is_finite = hn::And(is_finite, is_number);
        }
        const grid_t grid = best_grid<Codes>(job, weights, extent);
        replace_with_codes<Codes>(weights, job.depth, grid);
        // The least scale would turn the roundings of a kernel into denormals.
        const vector_t scale = hn::IfThenZeroElse(hn::Eq(extent.low, extent.high), grid.scale);
        store(hn::IfThenElse(is_finite, scale, hn::NaN(f32s)), job.scales + channel);
        store(grid.zero_point, job.zero_points + channel);
    }
}

group_rounder_t select_group_rounder(int64_t bits) {
    return bits == 4 ? &round_groups<nibble_codes_t> : &round_groups<byte_codes_t>;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_group_rounder);

group_rounder_t group_rounder_for(int64_t bits) {
    return HWY_DYNAMIC_DISPATCH(select_group_rounder)(bits);
}

} // namespace graft::simd
#endif
