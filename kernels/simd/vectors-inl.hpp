// Per-target basics: the description of the target, and loads and stores that convert to and from
// f32.
#if defined(GRAFT_SIMD_VECTORS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_VECTORS_INL
#undef GRAFT_SIMD_VECTORS_INL
#else
#define GRAFT_SIMD_VECTORS_INL
#endif

#include <type_traits>
#include <utility>

#include "kernels/simd/vector_types-inl.hpp"
// These two define the same names.
#if HWY_ARCH_ARM_A64
#include "kernels/simd/arm/target-inl.hpp"
#else
#include "kernels/simd/x86/target-inl.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// A sum in two levels, whose error grows with the length of each and not with their product.
class long_sum_t {
public:
    /// With so many terms, a plain sum of equal ones is off by about 2e-5.
    static constexpr int64_t least_terms = 1024;

    HWY_INLINE long_sum_t() : finished_(hn::Zero(f32s)), running_(hn::Zero(f32s)) {}

    HWY_INLINE void add(vector_t term) {
        running_ += term;
        if (++terms_ % least_terms != 0) return;
        finished_ += running_;
        running_ = hn::Zero(f32s);
    }
    HWY_INLINE vector_t total() const { return finished_ + running_; }

private:
    vector_t finished_; ///< The sum of all whole runs of `least_terms`.
    vector_t running_;  ///< The sum of the terms since.
    int64_t terms_ = 0;
};

/// Where Highway has to emulate f16, it takes infinity and NaN for large numbers.
template <class T>
inline constexpr bool is_emulated_f16 = std::is_same_v<T, hwy::float16_t> && !has_f16_conversions;

template <class D, class V>
HWY_INLINE hn::Vec<D> widen(D floats, V narrow) {
    using element_t = hn::TFromV<V>;
    if constexpr (std::is_same_v<element_t, float>) {
        return narrow;
    } else if constexpr (is_emulated_f16<element_t>) {
        const auto wide = hn::PromoteTo(floats, narrow);
        return hn::IfThenElse(hn::Ge(hn::Abs(wide), hn::Set(floats, 0x1p16F)),
                              hn::Or(wide, hn::Inf(floats)), wide);
    } else if constexpr (hwy::IsSpecialFloat<element_t>()) {
        return hn::PromoteTo(floats, narrow);
    } else {
        return hn::ConvertTo(floats, hn::PromoteTo(hn::RebindToSigned<D>(), narrow));
    }
}

/// Rounds to nearest even.
template <class T>
HWY_INLINE auto narrow(vector_t value) {
    const hn::Rebind<T, decltype(f32s)> elements;
    if constexpr (std::is_same_v<T, float>) {
        return value;
    } else if constexpr (is_emulated_f16<T>) {
        const hn::Rebind<int16_t, decltype(f32s)> bits;
        const auto quiet_nans =
            hn::IfThenElseZero(hn::RebindMask(s32s, hn::IsNaN(value)), hn::Set(s32s, 0x7E00));
        return hn::BitCast(elements, hn::Or(hn::BitCast(bits, hn::DemoteTo(elements, value)),
                                            hn::DemoteTo(bits, quiet_nans)));
    } else if constexpr (hwy::IsSpecialFloat<T>()) {
        return hn::DemoteTo(elements, value);
    } else {
        return hn::DemoteTo(elements, hn::NearestInt(value));
    }
}

template <class T, class D = hn::ScalableTag<float>>
HWY_INLINE hn::Vec<D> load(const T *from, D floats = {}) {
    return widen(floats, hn::LoadU(hn::Rebind<T, D>(), from));
}

/// In place of an element type: a byte of two 4-bit codes, of which the first is its low half.
template <bool Signed>
struct nibbles_t {
    uint8_t byte;
};

template <class T>
inline constexpr int64_t elements_in = 1;
template <bool Signed>
inline constexpr int64_t elements_in<nibbles_t<Signed>> = 2;

template <bool Signed>
HWY_INLINE vector_t load(const nibbles_t<Signed> *from) {
    const hn::Rebind<std::conditional_t<Signed, int32_t, uint32_t>, decltype(f32s)> codes;
    hn::TFromD<decltype(codes)> halves[2] = {};
    std::memcpy(halves, from, lanes / 2);
    auto words = hn::Set(codes, halves[0]);
    if constexpr (lanes > 8)
        words = hn::IfThenElse(hn::FirstN(codes, 8), words, hn::Set(codes, halves[1]));
    // Lane i shifts its nibble to the top, by 4 * (7 - i % 8), and then down with or without sign.
    const auto to_top = hn::ShiftLeft<2>(hn::AndNot(hn::Iota(codes, 0), hn::Set(codes, 7)));
    return hn::ConvertTo(f32s, hn::BitCast(s32s, hn::ShiftRight<28>(words << to_top)));
}

/// Touches `count` elements only. The other lanes are zero.
template <class T>
HWY_INLINE vector_t load_first(const T *from, int64_t count) {
    return widen(f32s, hn::LoadN(hn::Rebind<T, decltype(f32s)>(), from, count));
}

template <class T>
HWY_INLINE void store(vector_t value, T *to) {
    hn::StoreU(narrow<T>(value), hn::Rebind<T, decltype(f32s)>(), to);
}

/// Stores fewer elements than the vector has, in halves, quarters and so on.
template <class D>
HWY_INLINE void store_pieces(D /*tag*/, hn::Vec<D> value, hn::TFromD<D> *to, int64_t count) {
    if constexpr (hn::MaxLanes(D()) > 1) {
        const hn::Half<D> half;
        constexpr auto half_lanes = static_cast<int64_t>(hn::MaxLanes(half));
        auto rest = hn::LowerHalf(half, value);
        if ((count & half_lanes) != 0) {
            hn::StoreU(rest, half, to);
            rest = hn::UpperHalf(half, value);
            to += half_lanes;
        }
        store_pieces(half, rest, to, count);
    }
}

template <class T>
HWY_INLINE void store_first(vector_t value, T *to, int64_t count) {
    if constexpr (stores_in_pieces && std::is_same_v<T, float>)
        count < lanes ? store_pieces(f32s, value, to, count) : store(value, to);
    // A masked store pays for each cache line that its whole vector would touch.
    else if (lanes > 8 && std::is_same_v<T, float> && count <= 4)
        hn::StoreN(hn::ResizeBitCast(hn::CappedTag<T, 4>(), narrow<T>(value)),
                   hn::CappedTag<T, 4>(), to, count);
    else
        hn::StoreN(narrow<T>(value), hn::Rebind<T, decltype(f32s)>(), to, count);
}

/// `count` is how many columns there are from this one on.
template <class T>
HWY_INLINE vector_t load_up_to(const T *from, int64_t count) {
    return HWY_LIKELY(count >= lanes) ? load(from) : load_first(from, count);
}

template <class T>
HWY_INLINE void store_up_to(vector_t value, T *to, int64_t count) {
    HWY_LIKELY(count >= lanes) ? store(value, to) : store_first(value, to, count);
}

/// Transposes the 4x4 matrix in each 128-bit block of the four vectors.
HWY_INLINE void transpose_blocks(vector_t (&rows)[4]) {
    const hn::Repartition<uint64_t, decltype(f32s)> pairs;
    const auto low01 = hn::BitCast(pairs, hn::InterleaveLower(f32s, rows[0], rows[1]));
    const auto high01 = hn::BitCast(pairs, hn::InterleaveUpper(f32s, rows[0], rows[1]));
    const auto low23 = hn::BitCast(pairs, hn::InterleaveLower(f32s, rows[2], rows[3]));
    const auto high23 = hn::BitCast(pairs, hn::InterleaveUpper(f32s, rows[2], rows[3]));
    rows[0] = hn::BitCast(f32s, hn::InterleaveLower(pairs, low01, low23));
    rows[1] = hn::BitCast(f32s, hn::InterleaveUpper(pairs, low01, low23));
    rows[2] = hn::BitCast(f32s, hn::InterleaveLower(pairs, high01, high23));
    rows[3] = hn::BitCast(f32s, hn::InterleaveUpper(pairs, high01, high23));
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
