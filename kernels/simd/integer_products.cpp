#include "kernels/simd/integer_products.hpp"

#include <cstring>

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/integer_products.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/codes-inl.hpp"
#include "kernels/simd/outer_products-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The sum of a block's products of integers up to this size just fits in 32 bits.
constexpr float largest_in_pairs = 2047;
/// Keeps the step of a block of zeros above zero, so that it has a reciprocal.
constexpr float least_magnitude = 1e-30F;

/// The step that takes the largest of the values to `limit`, or NaN if one of them is.
HWY_INLINE float step_for(const float *values, int64_t count, float limit) {
    const vector_t largest =
        fold_row(values, count, least_magnitude,
                 [](vector_t a, vector_t b) GRAFT_LAMBDA { return maximum(a, hn::Abs(b)); });
    return hn::AllFalse(f32s, hn::IsNaN(largest)) ? hn::ReduceMax(f32s, largest) / limit
                                                  : not_a_number;
}

void to_pairs(const float *row, int64_t depth, float step, pair_block_t *block) {
    for (; depth > 0; depth -= pair_block_t::depth, row += pair_block_t::depth, ++block) {
        const int64_t count = std::min(pair_block_t::depth, depth);
        const float own_step = step == 0 ? step_for(row, count, largest_in_pairs) : step;
        const vector_t factor = splat(1 / own_step);
        for (int64_t i = 0; i < count; i += lanes)
            store((i + lanes <= count ? load(row + i) : load_first(row + i, count - i)) * factor,
                  block->values + i);
        std::memcpy(reinterpret_cast<float *>(block) + ceil_div(count, 2), &own_step,
                    sizeof(float));
    }
}

template <int Bits>
void decode_pairs(const codes_t &codes, int64_t depth, int64_t cols, float *panels,
                  int64_t panel_stride, bool exact) {
    for (int64_t panel = 0; panel * panel_cols < cols; ++panel, panels += panel_stride) {
        const code_reader_t<Bits> reader(codes, panel);
        vector_t factors[2];
        GRAFT_UNROLLED(j, 2) {
            // The largest magnitude that any code of the column could decode to.
            vector_t bound = splat(least_magnitude);
            for_each_stretch(codes, depth, depth,
                             [&](int64_t group, int64_t, int64_t) GRAFT_LAMBDA {
                                 const vector_t zero = reader.zero_points(j, group);
                                 const vector_t reach =
                                     hn::Max(hn::Abs(zero), hn::Abs(splat((1 << Bits) - 1) - zero));
                                 bound = maximum(bound, reach * hn::Abs(reader.scales(j, group)));
                             });
            const vector_t step = exact ? reader.scales(j, 0) : bound / splat(largest_in_pairs);
            factors[j] = splat(1) / step;
            store(step, panels + ceil_div(depth, 2) * panel_cols + j * lanes);
        }
        decode_panel<Bits, 2>(
            codes, reader, depth,
            [&](int64_t j, int64_t group)
                GRAFT_LAMBDA { return exact ? splat(1) : reader.scales(j, group) * factors[j]; },
            [=](uint64_t k, int64_t j, const vector_t *values) GRAFT_LAMBDA {
                const words_t low = hn::And(hn::NearestInt(values[0]), hn::Set(s32s, 0xFFFF));
                const words_t pairs = hn::Or(low, hn::ShiftLeft<16>(hn::NearestInt(values[1])));
                store(hn::BitCast(f32s, pairs), panels + k / 2 * panel_cols + j * lanes);
            });
    }
}

void to_bytes(const float *row, int64_t depth, byte_block_t *block) {
    for (const float *end = row + depth; row != end; row += byte_block_t::depth, ++block) {
        block->step = step_for(row, byte_block_t::depth, INT8_MAX);
        const vector_t factor = splat(1 / block->step);
        vector_t sum = hn::Zero(f32s);
        for (int64_t i = 0; i < byte_block_t::depth / 2; i += lanes) {
            const vector_t first = hn::Round(load(row + 2 * i) * factor);
            const vector_t second = hn::Round(load(row + 2 * i + lanes) * factor);
            store(hn::ConcatEven(f32s, second, first), block->even + i);
            store(hn::ConcatOdd(f32s, second, first), block->odd + i);
            sum += first + second;
        }
        block->sum = hn::ReduceSum(f32s, sum);
    }
}

HWY_INLINE vector_t total_of_quads(words_t sum) {
    return hn::ConvertTo(f32s, has_vnni ? sum : hn::SumsOf2(hn::BitCast(s16s, sum)));
}

HWY_INLINE words_t splat_quad(const int8_t *bytes) {
    int32_t quad = 0;
    std::memcpy(&quad, bytes, sizeof(quad));
    return hn::Set(s32s, quad);
}

/// Each vector of nibbles is unpacked once, and meets every row before the next one is.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void byte_tile(const codes_t &codes, const product_t &job, int64_t row, int64_t panel,
                          prefetcher_t &prefetcher) {
    constexpr int64_t block_words = byte_block_t::depth / 8;
    const code_reader_t<4> reader(codes, panel);
    const words_t low_nibbles = hn::Set(s32s, 0x0F0F0F0F);
    const int64_t a_stride = job.a_stride;
    const int64_t c_stride = job.c_stride;
    const float *a = job.a + row * a_stride;
    float *const c = job.c + row * c_stride + panel * panel_cols;
    const auto block_of = [&](int64_t i) GRAFT_LAMBDA {
        return reinterpret_cast<const byte_block_t *>(a + i * a_stride);
    };
    int64_t word = 0;

    for_each_stretch(
        codes, job.depth, byte_block_t::depth, [&](int64_t group, int64_t, int64_t) GRAFT_LAMBDA {
            prefetcher.advance();
            words_t sums[Rows][Vectors];
            GRAFT_UNROLLED(i, Rows)
                GRAFT_UNROLLED(j, Vectors)
                    sums[i][j] = hn::Zero(s32s);
            GRAFT_UNROLLED(w, block_words) {
                words_t words[Vectors];
                GRAFT_UNROLLED(j, Vectors)
                    words[j] = reader.words(j, word + w);
                GRAFT_UNROLLED(half, 2) {
                    GRAFT_UNROLLED(j, Vectors) {
                        const words_t nibbles = hn::And(
                            half == 0 ? words[j] : hn::ShiftRight<4>(words[j]), low_nibbles);
                        GRAFT_UNROLLED(i, Rows)
                            accumulate_quads(
                                sums[i][j], nibbles,
                                splat_quad((half == 0 ? block_of(i)->even : block_of(i)->odd) +
                                           4 * w));
                    }
                }
            }
            GRAFT_UNROLLED(j, Vectors) {
                const vector_t scales = reader.scales(j, group);
                const vector_t zero_points = reader.zero_points(j, group);
                GRAFT_UNROLLED(i, Rows) {
                    float *to = c + i * c_stride + j * lanes;
                    const vector_t centered = hn::NegMulAdd(zero_points, splat(block_of(i)->sum),
                                                            total_of_quads(sums[i][j]));
                    store(hn::MulAdd(centered, scales * splat(block_of(i)->step), load(to)), to);
                }
            }
            word += block_words;
            a += sizeof(byte_block_t) / sizeof(float);
        });
}

constexpr int64_t max_byte_rows = 4;

constexpr int64_t panels_per_byte_tile(int64_t rows) {
    return rows == 1 ? 2 : 1;
}

template <int64_t Rows>
HWY_NOINLINE void byte_strip(const codes_t &codes, const product_t &job, int64_t row,
                             prefetcher_t &prefetcher) {
    constexpr int64_t tile_panels = panels_per_byte_tile(Rows);
    const int64_t panels = ceil_div(job.cols, panel_cols);
    int64_t panel = 0;
    for (; panel + tile_panels <= panels; panel += tile_panels)
        byte_tile<Rows, 2 * tile_panels>(codes, job, row, panel, prefetcher);
    if (tile_panels > 1 && panel < panels) byte_tile<Rows, 2>(codes, job, row, panel, prefetcher);
}

void multiply_bytes(const codes_t &codes, const product_t &job) {
    static constexpr decltype(&byte_strip<1>) by_height[max_byte_rows] = {
        &byte_strip<1>, &byte_strip<2>, &byte_strip<3>, &byte_strip<4>};
    const int64_t tiles = ceil_div(job.rows, max_byte_rows) *
                          ceil_div(job.cols, panels_per_byte_tile(job.rows) * panel_cols);
    prefetcher_t prefetcher(job.ahead, tiles * job.depth / byte_block_t::depth);
    begin_sums(job);
    for (int64_t row = 0; row < job.rows; row += max_byte_rows)
        by_height[std::min(max_byte_rows, job.rows - row) - 1](codes, job, row, prefetcher);
}

integer_microkernels_t select_integer_microkernels(int64_t bits) {
    return {&to_pairs, bits == 4 ? &decode_pairs<4> : &decode_pairs<8>, &multiply_panels<pair_t>,
            &to_bytes, &multiply_bytes};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_integer_microkernels);

integer_microkernels_t integer_microkernels_for(int64_t bits) {
    return HWY_DYNAMIC_DISPATCH(select_integer_microkernels)(bits);
}

} // namespace graft::simd
#endif
