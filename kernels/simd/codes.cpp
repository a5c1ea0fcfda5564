#include "kernels/simd/codes.hpp"

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/codes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/codes-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The codes of one row of a panel, a byte each.
template <int Bits, class Bytes>
HWY_INLINE hn::Vec<Bytes> load_codes(Bytes bytes, const uint8_t *from) {
    if constexpr (Bits == 8) {
        return hn::LoadU(bytes, from);
    } else {
        const hn::Repartition<uint16_t, Bytes> pairs;
        const auto wide = hn::PromoteTo(pairs, hn::LoadU(hn::Half<Bytes>(), from));
        return hn::BitCast(bytes,
                           hn::And(hn::Or(wide, hn::ShiftLeft<4>(wide)), hn::Set(pairs, 0x0F0F)));
    }
}

/// Packs a row-major B so that each 32-bit word holds consecutive values of k for one column.
template <int Bits>
void gather_words(const std::byte *corner, int64_t row_bytes, int64_t words, int64_t panels,
                  uint32_t *to, int64_t panel_stride) {
    const hn::FixedTag<uint8_t, panel_cols> bytes;
    const auto *rows = reinterpret_cast<const uint8_t *>(corner);
    for (; words > 0; --words, rows += 32 / Bits * row_bytes, to += panel_cols) {
        for (int64_t panel = 0; panel < panels; ++panel) {
            const uint8_t *from = rows + panel * panel_cols * Bits / 8;
            // Plane i is byte i of each column's word.
            hn::Vec<decltype(bytes)> planes[4];
            GRAFT_UNROLLED(i, 4) {
                planes[i] = load_codes<Bits>(bytes, from + i * (8 / Bits) * row_bytes);
                if constexpr (Bits == 4)
                    planes[i] |=
                        hn::ShiftLeft<4>(load_codes<4>(bytes, from + (2 * i + 1) * row_bytes));
            }
            hn::StoreInterleaved4(planes[0], planes[1], planes[2], planes[3], bytes,
                                  reinterpret_cast<uint8_t *>(to + panel * panel_stride));
        }
    }
}

template <int Bits>
void decode(const codes_t &codes, int64_t depth, int64_t cols, float *panels,
            int64_t panel_stride) {
    for (int64_t panel = 0; panel * panel_cols < cols; ++panel, panels += panel_stride) {
        const code_reader_t<Bits> reader(codes, panel);
        decode_panel<Bits, 1>(
            codes, reader, depth,
            [&](int64_t j, int64_t group) GRAFT_LAMBDA { return reader.scales(j, group); },
            [=](uint64_t k, int64_t j, const vector_t *values)
                GRAFT_LAMBDA { store(values[0], panels + k * panel_cols + j * lanes); });
    }
}

// A stretch of a product is scale * (sum(a * code) - zero point * sum(a)). The two sums may be far
// larger than their difference, so stretches are kept short.
constexpr int64_t longest_stretch = 128;

/// A as the tiles want it.
struct prepared_t {
    const float *rows; ///< Each element divided by the place value that its code will be left at.
    const float *sums; ///< Of each stretch of each row.
    int64_t stride;
};

/// `code_tile` leaves each code where it lies in its 16 bits, and so too large by a power of two.
/// This divides A by the same powers, and sums A over each stretch for the zero points' term.
template <int Bits>
HWY_INLINE prepared_t prepare(const codes_t &codes, const product_t &job, float *scratch) {
    const int64_t stride = round_up(job.depth, 16);
    const vector_t inverse_place_values =
        Bits == 4 ? hn::Dup128VecFromValues(f32s, 1.0F, 0x1p-4F, 0x1p-8F, 0x1p-12F)
                  : hn::Dup128VecFromValues(f32s, 1.0F, 0x1p-8F, 1.0F, 0x1p-8F);
    for (int64_t row = 0; row < job.rows; ++row) {
        const float *a = job.a + row * job.a_stride;
        float *scaled = scratch + row * stride;
        float *sums = scratch + (job.rows + row) * stride;
        std::fill(scaled + job.depth, scaled + stride, 0.0F);
        map_row(
            scaled, job.depth, {},
            [=](vector_t x) GRAFT_LAMBDA { return x * inverse_place_values; }, reader_t(a));
        for_each_stretch(codes, job.depth, longest_stretch,
                         [&](int64_t, int64_t begin, int64_t end) GRAFT_LAMBDA {
                             const auto add = [](vector_t x, vector_t y)
                                                  GRAFT_LAMBDA { return x + y; };
                             *sums = hn::ReduceSum(f32s, fold_row(a + begin, end - begin, 0, add));
                             ++sums;
                         });
    }
    return {.rows = scratch, .sums = scratch + job.rows * stride, .stride = stride};
}

/// A code is masked where it lies in its half of the word, and never shifted down. That leaves
/// three instructions for a vector of weights: and, convert, multiply-add.
template <int Bits, int64_t Rows, int64_t Vectors>
HWY_INLINE void code_tile(const codes_t &codes, const product_t &job, const prepared_t &a,
                          int64_t panel, prefetcher_t &prefetcher) {
    constexpr int64_t per_word = 32 / Bits;
    constexpr int64_t per_half = per_word / 2;
    const code_reader_t<Bits> reader(codes, panel);
    float *const c = job.c + panel * panel_cols;
    const float *row_sums = a.sums;
    for_each_stretch(
        codes, job.depth, longest_stretch,
        [&](int64_t group, int64_t begin, int64_t end) GRAFT_LAMBDA {
            // The sums start from -zero point * sum(a), and are scaled when they are added to C.
            vector_t sums[Rows][Vectors];
            GRAFT_UNROLLED(j, Vectors)
                GRAFT_UNROLLED(i, Rows)
                    sums[i][j] = reader.zero_points(j, group) * splat(-row_sums[i * a.stride]);
            ++row_sums;
            int64_t word = begin / per_word;
            for (int64_t k = begin; k < end; k += per_word, ++word) {
                prefetcher.advance();
                words_t words[Vectors];
                GRAFT_UNROLLED(j, Vectors)
                    words[j] = reader.words(j, word);
                GRAFT_UNROLLED(code, per_word) {
                    const words_t mask =
                        hn::Set(s32s, ((1 << Bits) - 1) << (code % per_half * Bits));
                    GRAFT_UNROLLED(j, Vectors) {
                        if (code == per_half) words[j] = hn::ShiftRight<16>(words[j]);
                        const vector_t weights = hn::ConvertTo(f32s, hn::And(words[j], mask));
                        GRAFT_UNROLLED(i, Rows)
                            accumulate(sums[i][j], splat(a.rows[i * a.stride + k + code]), weights);
                    }
                }
            }
            GRAFT_UNROLLED(j, Vectors) {
                GRAFT_UNROLLED(i, Rows) {
                    float *to = c + i * job.c_stride + j * lanes;
                    store(hn::MulAdd(sums[i][j], reader.scales(j, group), load(to)), to);
                }
            }
        });
}

template <int Bits, int64_t Rows>
HWY_NOINLINE void code_strip(const codes_t &codes, const product_t &job, const prepared_t &a) {
    // A single row takes two panels at once, to have enough independent sums.
    constexpr int64_t tile_panels = Rows == 1 ? 2 : 1;
    const int64_t panels = ceil_div(job.cols, panel_cols);
    const int64_t words_per_column = ceil_div(job.depth, 32 / Bits);
    prefetcher_t prefetcher(job.ahead, ceil_div(panels, tile_panels) * words_per_column);
    int64_t panel = 0;
    for (; panel + tile_panels <= panels; panel += tile_panels)
        code_tile<Bits, Rows, 2 * tile_panels>(codes, job, a, panel, prefetcher);
    if (tile_panels > 1 && panel < panels)
        code_tile<Bits, Rows, 2>(codes, job, a, panel, prefetcher);
}

template <int Bits>
void multiply(const codes_t &codes, const product_t &job, float *scratch) {
    static constexpr decltype(&code_strip<Bits, 1>) by_height[code_microkernels_t::max_rows] = {
        &code_strip<Bits, 1>, &code_strip<Bits, 2>, &code_strip<Bits, 3>, &code_strip<Bits, 4>};
    begin_sums(job);
    by_height[job.rows - 1](codes, job, prepare<Bits>(codes, job, scratch));
}

code_microkernels_t select_code_microkernels(int64_t bits) {
    if (bits == 4) return {&gather_words<4>, &decode<4>, &multiply<4>};
    return {&gather_words<8>, &decode<8>, &multiply<8>};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_code_microkernels);

code_microkernels_t code_microkernels_for(int64_t bits) {
    return HWY_DYNAMIC_DISPATCH(select_code_microkernels)(bits);
}

} // namespace graft::simd
#endif
