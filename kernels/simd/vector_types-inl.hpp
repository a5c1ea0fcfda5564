// The vectors of one SIMD target.
#if defined(GRAFT_SIMD_VECTOR_TYPES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_VECTOR_TYPES_INL
#undef GRAFT_SIMD_VECTOR_TYPES_INL
#else
#define GRAFT_SIMD_VECTOR_TYPES_INL
#endif

#include <cstdint>
#include <cstring>

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using vector_t = hn::Vec<hn::ScalableTag<float>>;
using integers_t = hn::Vec<hn::ScalableTag<int32_t>>;

inline constexpr hn::ScalableTag<float> f32s;
inline constexpr hn::ScalableTag<int32_t> s32s;
inline constexpr hn::ScalableTag<uint32_t> u32s;
inline constexpr hn::Repartition<uint8_t, decltype(f32s)> u8s;
inline constexpr hn::Repartition<int8_t, decltype(f32s)> s8s;
inline constexpr hn::Repartition<uint16_t, decltype(f32s)> u16s;
inline constexpr hn::Repartition<int16_t, decltype(f32s)> s16s;
inline constexpr int64_t lanes = hn::MaxLanes(f32s);
/// The columns of a panel of packed weights.
inline constexpr int64_t panel_cols = 2 * lanes;

/// A loop that is unrolled in full, so that the arrays it indexes live in registers.
#define GRAFT_UNROLLED(index, count)                                                               \
    _Pragma("GCC unroll 16") for (int64_t index = 0; (index) < (count); ++(index))

/// Goes after the parameters of every lambda that handles vectors.
#define GRAFT_LAMBDA HWY_ATTR __attribute__((always_inline))

HWY_INLINE vector_t splat(float value) {
    return hn::Set(f32s, value);
}

/// On NEON, braces would leave them as they are.
template <class V, int64_t Count>
HWY_INLINE void clear(V (&vectors)[Count]) {
    GRAFT_UNROLLED(i, Count)
        vectors[i] = hn::Zero(hn::DFromV<V>());
}

// These two only change the type, and no bit.

HWY_INLINE integers_t as_integers(vector_t x) {
    return hn::BitCast(s32s, x);
}

template <class V>
HWY_INLINE vector_t as_lanes(V x) {
    return hn::BitCast(f32s, x);
}

/// A 32-bit word in every lane. It need not be aligned.
HWY_INLINE vector_t splat_word(const void *from) {
    float word = 0;
    std::memcpy(&word, from, sizeof(word));
    return splat(word);
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
