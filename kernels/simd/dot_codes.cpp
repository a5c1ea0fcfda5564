// The microkernels that dequantize codes, and multiply in f32.
#include "kernels/simd/codes.hpp"
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/dot_codes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/codes-inl.hpp"
#include "kernels/simd/rows-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// Writes one panel as [depth, panel_cols] in f32.
template <int Bits>
void decode_panel(const product_t &job, int64_t panel, float *to) {
    constexpr uint64_t per_word = 32 / Bits;
    const codes_t &codes = *job.codes;
    tile_parameters_t<2> parameters(codes, {panel});
    const uint32_t *words = static_cast<const uint32_t *>(job.b) + panel * job.panel_stride;
    const integers_t mask = hn::Set(s32s, (1 << Bits) - 1);
    for_each_stretch(
        codes, job.depth, job.depth, [&](int64_t begin, int64_t end, bool ends_group) GRAFT_LAMBDA {
            vector_t scales[2];
            vector_t zero_points[2];
            parameters.read_scales(scales, ends_group);
            parameters.read_zero_points(zero_points, ends_group);
            for (auto k = static_cast<uint64_t>(begin); std::cmp_less(k, end); ++k) {
                const auto place = static_cast<int>(k % per_word) * Bits;
                GRAFT_UNROLLED(j, 2) {
                    const integers_t word =
                        load_words(words + k / per_word * panel_cols + j * lanes);
                    const integers_t code = hn::And(hn::ShiftRightSame(word, place), mask);
                    store((hn::ConvertTo(f32s, code) - zero_points[j]) * scales[j],
                          to + k * panel_cols + j * lanes);
                }
            }
        });
}

/// For many rows, B is decoded once, and the microkernel for floats does the rest.
template <int Bits>
void multiply_decoded(const product_t &job) {
    product_t decoded = job;
    decoded.b = job.codes->scratch;
    decoded.panel_stride = job.depth * panel_cols;
    for (int64_t panel = 0; panel * panel_cols < job.cols; ++panel)
        decode_panel<Bits>(job, panel, job.codes->scratch + panel * decoded.panel_stride);
    multiply_panels<f32_by_fma_t<float>>(decoded);
}

// A stretch of a product is scale * (sum(a * code) - zero point * sum(a)). The two sums may be far
// larger than their difference, so stretches are kept short.
constexpr int64_t longest_stretch = 128;

/// A as the tiles want it.
struct prepared_t {
    const float *rows; ///< Each element divided by the place value that its code will be left at.
    const float *sums; ///< Of each stretch of each row, negated.
    int64_t stride;
};

/// `code_tile` leaves each code where it lies in its 16 bits, and so too large by a power of two.
/// This divides A by the same powers, and sums A over each stretch for the zero points' term.
template <int Bits>
HWY_INLINE prepared_t prepare(const product_t &job) {
    const codes_t &codes = *job.codes;
    float *const scratch = codes.scratch;
    const int64_t stride = round_up(job.depth, 16);
    const vector_t inverse_place_values =
        Bits == 4 ? hn::Dup128VecFromValues(f32s, 1.0F, 0x1p-4F, 0x1p-8F, 0x1p-12F)
                  : hn::Dup128VecFromValues(f32s, 1.0F, 0x1p-8F, 1.0F, 0x1p-8F);
    for (int64_t row = 0; row < job.rows; ++row) {
        const auto *a = reinterpret_cast<const float *>(job.a + row * job.a_stride);
        float *scaled = scratch + row * stride;
        float *sums = scratch + (job.rows + row) * stride;
        std::fill(scaled + job.depth, scaled + stride, 0.0F);
        map_row(
            scaled, job.depth, {},
            [=](vector_t x) GRAFT_LAMBDA { return x * inverse_place_values; }, reader_t(a));
        for_each_stretch(
            codes, job.depth, longest_stretch, [&](int64_t begin, int64_t end, bool) GRAFT_LAMBDA {
                const auto add = [](vector_t x, vector_t y) GRAFT_LAMBDA { return x + y; };
                *sums = -hn::ReduceSum(f32s, fold_row(a + begin, end - begin, 0, add));
                ++sums;
            });
    }
    return {.rows = scratch, .sums = scratch + job.rows * stride, .stride = stride};
}

/// A code is masked where it lies in its half of the word, and never shifted down. That leaves
/// three instructions for a vector of weights: and, convert, multiply-add.
template <int Bits, int64_t Rows, int64_t Vectors>
HWY_INLINE void code_tile(const product_t &job, const prepared_t &a, tile_panels_t tile,
                          prefetcher_t &prefetcher) {
    constexpr int64_t per_word = 32 / Bits;
    constexpr int64_t per_half = per_word / 2;
    const codes_t &codes = *job.codes;
    tile_parameters_t<Vectors> parameters(codes, tile);
    const int64_t panel_stride = tile.apart * job.panel_stride;
    const uint32_t *b = static_cast<const uint32_t *>(job.b) + tile.first * job.panel_stride;
    stream_prefetcher_t<Vectors> streams(codes, b, panel_stride);
    strip_t<> source(a.rows, a.stride * word_bytes);
    const float *row_sums = a.sums;
    for_each_stretch(
        codes, job.depth, longest_stretch,
        [&](int64_t begin, int64_t end, bool ends_group) GRAFT_LAMBDA {
            if (ends_group) streams.end_group();
            // The sums start from -zero point * sum(a), and are scaled when they are added to C.
            vector_t zero_points[Vectors];
            parameters.read_zero_points(zero_points, ends_group);
            vector_t sums[Rows][Vectors];
            GRAFT_UNROLLED(j, Vectors)
                GRAFT_UNROLLED(i, Rows)
                    sums[i][j] = zero_points[j] * splat(row_sums[i * a.stride]);
            ++row_sums;
            // A single row would wait on its own sums, so its odd codes have further ones.
            vector_t odd_sums[Rows][Vectors];
            clear_tile(odd_sums);

            for (int64_t k = begin; k < end; k += per_word, b += panel_cols) {
                if (!prefetcher.is_idle()) prefetcher.advance();
                streams.step();
                integers_t words[Vectors];
                GRAFT_UNROLLED(j, Vectors)
                    words[j] = load_words(b + j / 2 * panel_stride + j % 2 * lanes);
                GRAFT_UNROLLED(code, per_word) {
                    auto &own_sums = Rows == 1 && code % 2 == 1 ? odd_sums : sums;
                    GRAFT_UNROLLED(pair, Vectors / 2) {
                        vector_t weights[2];
                        GRAFT_UNROLLED(half, 2) {
                            integers_t &word = words[2 * pair + half];
                            if (code == per_half) word = hn::ShiftRight<16>(word);
                            weights[half] =
                                hn::ConvertTo(f32s, masked_code<Bits>(word, code % per_half));
                        }
                        GRAFT_UNROLLED(i, Rows) {
                            const auto value = source.operand_at<true>(i, code);
                            GRAFT_UNROLLED(half, 2)
                                accumulate(own_sums[i][2 * pair + half], value, weights[half]);
                        }
                    }
                }
                source.advance(per_word);
            }
            if constexpr (Rows == 1)
                GRAFT_UNROLLED(j, Vectors)
                    sums[0][j] += odd_sums[0][j];
            parameters.add_scaled(sums, job.c + tile.first * panel_cols, job.c_stride, ends_group);
        });
}

template <int Bits, int64_t Rows>
HWY_NOINLINE void code_strip(const product_t &job, const prepared_t &a) {
    // A single row takes two panels at once, to have enough independent sums.
    constexpr int64_t tile_panels = Rows == 1 ? 2 : 1;
    const int64_t panels = ceil_div(job.cols, panel_cols);
    const int64_t words_per_column = ceil_div(job.depth, 32 / Bits);
    prefetcher_t prefetcher(job.ahead, ceil_div(panels, tile_panels) * words_per_column);
    for_each_tile<tile_panels>(job, [&]<int64_t Vectors>(tile_panels_t tile) GRAFT_LAMBDA {
        code_tile<Bits, Rows, Vectors>(job, a, tile, prefetcher);
    });
}

} // namespace

template <class Step>
void multiply_codes(const product_t &job) {
    constexpr int bits = 32 / Step::kr;
    if (job.rows > codes_t::few_rows || job.codes->group % Step::kr != 0)
        return multiply_decoded<bits>(job);
    static constexpr decltype(&code_strip<bits, 1>) by_height[codes_t::few_rows] = {
        &code_strip<bits, 1>, &code_strip<bits, 2>, &code_strip<bits, 3>, &code_strip<bits, 4>};
    begin_sums(job);
    by_height[job.rows - 1](job, prepare<bits>(job));
}

template void multiply_codes<codes_by_fma_t<4>>(const product_t &);
template void multiply_codes<codes_by_fma_t<8>>(const product_t &);

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
