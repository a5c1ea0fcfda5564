#include "kernels/simd/word_panels.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/word_panels.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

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

void gather_pairs(const std::byte *corner, int64_t row_bytes, int64_t words, int64_t panels,
                  uint32_t *to, int64_t panel_stride) {
    for (; words > 0; --words, corner += 2 * row_bytes, to += panel_cols) {
        const auto *even = reinterpret_cast<const uint16_t *>(corner);
        const auto *odd = reinterpret_cast<const uint16_t *>(corner + row_bytes);
        for (int64_t panel = 0; panel < panels; ++panel)
            hn::StoreInterleaved2(hn::LoadU(u16s, even + panel * panel_cols),
                                  hn::LoadU(u16s, odd + panel * panel_cols), u16s,
                                  reinterpret_cast<uint16_t *>(to + panel * panel_stride));
    }
}

/// The bits of the narrow value, at the low end of each lane.
template <int Bits>
HWY_INLINE auto narrow_bits(vector_t values) {
    if constexpr (Bits == 16)
        return hn::ShiftRight<16>(hn::BitCast(u32s, widen(f32s, narrow<hwy::bfloat16_t>(values))));
    else
        return hn::And(hn::BitCast(u32s, hn::ConvertInRangeTo(s32s, values)),
                       hn::Set(u32s, (1U << Bits) - 1));
}

template <int Bits>
void merge(const float *rows, int64_t row_stride, int64_t count, int64_t first_k, uint32_t flip,
           uint32_t *panel) {
    constexpr int64_t per_word = 32 / Bits;
    for (int64_t k = first_k; k < first_k + count; ++k, rows += row_stride) {
        const auto place = static_cast<int>(k % per_word) * Bits;
        GRAFT_UNROLLED(j, 2) {
            uint32_t *to = panel + k / per_word * panel_cols + j * lanes;
            const auto bits =
                hn::Xor(narrow_bits<Bits>(load(rows + j * lanes)), hn::Set(u32s, flip));
            hn::StoreU(hn::Or(hn::LoadU(u32s, to), hn::ShiftLeftSame(bits, place)), u32s, to);
        }
    }
}

void flip(uint32_t *panel, int64_t words, uint32_t mask) {
    for (const uint32_t *end = panel + words * panel_cols; panel != end; panel += lanes)
        hn::StoreU(hn::Xor(hn::LoadU(u32s, panel), hn::Set(u32s, mask)), u32s, panel);
}

void pair_rows(uint32_t *panel, int64_t words) {
    for (int64_t word = 0; word < words; word += 2, panel += 2 * panel_cols) {
        hn::Vec<decltype(u32s)> upper[2];
        hn::Vec<decltype(u32s)> lower[2];
        GRAFT_UNROLLED(j, 2) {
            upper[j] = hn::LoadU(u32s, panel + j * lanes);
            lower[j] =
                word + 1 < words ? hn::LoadU(u32s, panel + panel_cols + j * lanes) : hn::Zero(u32s);
        }
        GRAFT_UNROLLED(j, 2)
            hn::StoreInterleaved2(upper[j], lower[j], u32s, panel + j * panel_cols);
    }
}

template <int64_t Span>
void add_columns(const uint32_t *panel, int64_t words, bool is_signed, int32_t *sums) {
    GRAFT_UNROLLED(j, 2) {
        integers_t parts[Span];
        clear(parts);
        for (int64_t word = 0; word < words; word += Span) {
            GRAFT_UNROLLED(part, Span) {
                const auto bytes =
                    hn::LoadU(u32s, panel + word * panel_cols + (j * Span + part) * lanes);
                parts[part] += is_signed ? hn::SumsOf4(hn::BitCast(s8s, bytes))
                                         : hn::BitCast(s32s, hn::SumsOf4(hn::BitCast(u8s, bytes)));
            }
        }
        if constexpr (Span == 2)
            parts[0] =
                hn::ConcatEven(s32s, parts[1], parts[0]) + hn::ConcatOdd(s32s, parts[1], parts[0]);
        hn::StoreU(hn::LoadU(s32s, sums + j * lanes) + parts[0], s32s, sums + j * lanes);
    }
}

word_panels_t select_word_panels(int64_t bits, int64_t span) {
    const auto pair = span == 2 ? &pair_rows : nullptr;
    if (bits == 4) return {&gather_words<4>, &merge<4>, &flip, pair};
    if (bits == 16) return {&gather_pairs, &merge<16>, &flip, pair};
    return {&gather_words<8>, &merge<8>, &flip, pair,
            span == 2 ? &add_columns<2> : &add_columns<1>};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_word_panels);

word_panels_t word_panels_for(int64_t bits, int64_t span) {
    return HWY_DYNAMIC_DISPATCH(select_word_panels)(bits, span);
}

} // namespace graft::simd
#endif
