// One step of an integer dot product, in the best instructions of each target.
#if defined(GRAFT_SIMD_INTEGER_STEPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_INTEGER_STEPS_INL
#undef GRAFT_SIMD_INTEGER_STEPS_INL
#else
#define GRAFT_SIMD_INTEGER_STEPS_INL
#endif

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

using words_t = hn::Vec<decltype(s32s)>;

inline constexpr hn::Repartition<uint8_t, decltype(s32s)> u8s;
inline constexpr hn::Repartition<int8_t, decltype(s32s)> s8s;
inline constexpr hn::Repartition<int16_t, decltype(s32s)> s16s;

/// sum += a[0] * b[0] + a[1] * b[1] in each lane. Whatever their type says, `a` and `b` hold pairs
/// of s16 and `sum` holds s32.
HWY_INLINE void accumulate_pairs(vector_t &sum, vector_t a, vector_t b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    vector_t products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(a.raw), "v"(b.raw));
#else
    const auto left = hn::BitCast(s16s, a);
    const auto right = hn::BitCast(s16s, b);
    auto sums = hn::BitCast(s32s, sum);
    auto unused = hn::Zero(s32s);
    sums = has_vnni ? hn::ReorderWidenMulAccumulate(s32s, left, right, sums, unused)
                    : sums + hn::WidenMulPairwiseAdd(s32s, left, right);
    sum = hn::BitCast(f32s, sums);
#endif
}

/// Adds the products of each lane's four nibbles and four bytes to its sum. Without VNNI that is
/// two sums of 16 bits, which have room for one block.
HWY_INLINE void accumulate_quads(words_t &sum, words_t nibbles, words_t bytes) {
    const auto left = hn::BitCast(u8s, nibbles);
    const auto right = hn::BitCast(s8s, bytes);
#if HWY_TARGET == HWY_AVX3_DL
    // Around the intrinsic, GCC copies the sum to another register and back.
    asm("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#elif HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
    // Left to itself, GCC forms all of a block's products first, and spills them.
    words_t products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0"
                 : "+v"(sum.raw), "=&v"(products.raw)
                 : "v"(left.raw), "v"(right.raw));
#else
    sum = hn::BitCast(s32s, hn::BitCast(s16s, sum) + hn::SatWidenMulPairwiseAdd(s16s, left, right));
#endif
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
