// The microkernel for one row of f32 and codes that are read where they lie, as [N, K].
#include "kernels/simd/codes.hpp"
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/dot_code_columns.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/codes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The values of K in one vector of words.
template <int Bits>
constexpr int64_t span = lanes * 32 / Bits;
/// As in the microkernel for panels, the sums that the zero point is taken from are kept short.
template <int Bits>
constexpr int64_t longest_stretch = 4 * span<Bits>;

/// A in the order in which a vector of words gives up its codes, and divided by their place values.
/// For each stretch, the negated sums of its lanes follow in a list of their own.
template <int Bits>
HWY_INLINE void spread_source(const product_t &job, float *spread, float *sums) {
    constexpr int64_t per_word = 32 / Bits;
    const auto *a = reinterpret_cast<const float *>(job.a);
    const integers_t first_of_each_word = hn::Iota(s32s, 0) * hn::Set(s32s, per_word);
    const auto spread_stretch = [&](int64_t begin, int64_t end, bool) GRAFT_LAMBDA {
        vector_t sum = hn::Zero(f32s);
        for (int64_t k = begin; k < end; k += span<Bits>) {
            GRAFT_UNROLLED(code, per_word) {
                const vector_t values = hn::GatherIndex(f32s, a + k + code, first_of_each_word);
                const auto place_value = static_cast<float>(1 << (code % (per_word / 2) * Bits));
                store(values * splat(1 / place_value), spread + k + code * lanes);
                sum -= values;
            }
        }
        store(sum, sums);
        sums += lanes;
    };
    for_each_stretch(*job.codes, job.depth, longest_stretch<Bits>, spread_stretch);
}

/// The parameters are in f32.
HWY_INLINE const float *parameter_of(const parameter_panels_t &panels, int64_t col) {
    return reinterpret_cast<const float *>(panels.data + col / panel_cols * panels.panel_bytes) +
           col % panel_cols;
}

/// Inner products with some columns. Each lane has a partial sum.
template <int Bits, int64_t Cols>
HWY_NOINLINE void code_columns(const product_t &job, const float *spread, const float *source_sums,
                               int64_t col) {
    constexpr int64_t per_word = 32 / Bits;
    constexpr int64_t per_half = per_word / 2;
    const codes_t &codes = *job.codes;
    const int64_t stride = job.b_stride * Bits / 8;
    const auto *b = static_cast<const uint8_t *>(job.b) + col * stride;
    const float *scales = parameter_of(codes.scales, col);
    const bool has_zero_points = codes.zero_points.data != nullptr;
    const float *zero_points = has_zero_points ? parameter_of(codes.zero_points, col) : nullptr;
    const integers_t flip = hn::BitCast(s32s, hn::Set(u8s, codes.shift == 0 ? 0
                                                           : Bits == 4      ? uint8_t{0x88}
                                                                            : uint8_t{0x80}));

    const vector_t shift = splat(static_cast<float>(codes.shift));

    vector_t totals[Cols];
    clear(totals);
    const auto add_stretch = [&](int64_t begin, int64_t end, bool ends_group) GRAFT_LAMBDA {
        // Even and odd codes have sums of their own, so that no FMA waits for another.
        vector_t sums[2][Cols];
        const vector_t source_sum = load(source_sums);
        GRAFT_UNROLLED(j, Cols) {
            sums[0][j] = has_zero_points ? source_sum * splat(zero_points[j]) : hn::Zero(f32s);
            sums[1][j] = source_sum * shift;
        }
        source_sums += lanes;
        for (int64_t k = begin; k < end; k += span<Bits>, b += sizeof(integers_t)) {
            integers_t words[Cols];
            GRAFT_UNROLLED(j, Cols) {
                __builtin_prefetch(b + (j + Cols) * stride);
                words[j] = hn::Xor(hn::BitCast(s32s, hn::LoadU(u8s, b + j * stride)), flip);
            }
            GRAFT_UNROLLED(code, per_word) {
                const vector_t values = load(spread + k + code * lanes);
                GRAFT_UNROLLED(j, Cols) {
                    if (code == per_half) words[j] = hn::ShiftRight<16>(words[j]);
                    accumulate(sums[code % 2][j], values,
                               hn::ConvertTo(f32s, masked_code<Bits>(words[j], code % per_half)));
                }
            }
        }
        // No registers are left for the totals.
        asm("" : "+m"(totals));
        GRAFT_UNROLLED(j, Cols)
            totals[j] = hn::MulAdd(sums[0][j] + sums[1][j], splat(scales[j]), totals[j]);
        asm("" : "+m"(totals));
        if (!ends_group) return;
        scales += panel_cols;
        if (has_zero_points) zero_points += panel_cols;
    };
    for_each_stretch(codes, job.depth, longest_stretch<Bits>, add_stretch);
    GRAFT_UNROLLED(j, Cols)
        job.c[col + j] = (job.accumulate ? job.c[col + j] : 0) + hn::ReduceSum(f32s, totals[j]);
}

} // namespace

template <class Step>
void multiply_code_columns(const product_t &job) {
    constexpr int bits = 32 / Step::kr;
    constexpr int64_t tile_cols = 4;
    float *const spread = job.codes->scratch;
    float *const sums = spread + job.depth;
    spread_source<bits>(job, spread, sums);
    int64_t col = 0;
    for (; col + tile_cols <= job.cols; col += tile_cols)
        code_columns<bits, tile_cols>(job, spread, sums, col);
    for (; col < job.cols; ++col)
        code_columns<bits, 1>(job, spread, sums, col);
}

template void multiply_code_columns<codes_by_fma_t<4>>(const product_t &);
template void multiply_code_columns<codes_by_fma_t<8>>(const product_t &);

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
