// What the portable kernels need to know of an x86 target, and the few things that Highway lacks.
#if defined(GRAFT_SIMD_X86_TARGET_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_X86_TARGET_INL
#undef GRAFT_SIMD_X86_TARGET_INL
#else
#define GRAFT_SIMD_X86_TARGET_INL
#endif

#include <array>

#include "kernels/simd/vector_types-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Whether the target is one of those for which some instructions are written in assembly.
#define GRAFT_X86_WIDE (HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3)

inline constexpr bool has_32_registers = HWY_TARGET == HWY_AVX3;
inline constexpr bool has_f16_conversions = GRAFT_X86_WIDE;
/// AMD's masked store of AVX2 is microcoded, and takes as long as a dozen plain ones.
inline constexpr bool stores_in_pieces = HWY_TARGET == HWY_AVX2;
/// An address can add a register once or twice, and a constant besides.
inline constexpr bool has_scaled_addresses = true;
/// Whether one instruction can load two neighbouring vectors.
inline constexpr bool loads_in_pairs = false;
/// A load broadcasts for nothing, so each word of A has its own.
inline constexpr bool multiplies_by_lane = false;

/// One of four neighbouring 32-bit words of A, as an operand for all lanes of B.
HWY_INLINE vector_t word_of_four(const void *first, int64_t index) {
    return splat_word(static_cast<const uint32_t *>(first) + index);
}

/// sum += a * b. Given the choice of x86's three forms of FMA, GCC moves sums from register to
/// register and spills some, which costs a tile of twelve a tenth of its speed.
HWY_INLINE void accumulate(vector_t &sum, vector_t a, vector_t b) {
#if GRAFT_X86_WIDE
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
    sum = hn::MulAdd(a, b, sum);
#endif
}

/// The same for a number in memory.
HWY_INLINE void accumulate_broadcast(vector_t &sum, const float &a, vector_t b) {
#if HWY_TARGET == HWY_AVX3
    asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
#else
    accumulate(sum, splat(a), b);
#endif
}

/// The compiler then has to compute the vector, and cannot take it for unchanged.
HWY_INLINE void conceal_vector(vector_t &value) {
    asm volatile("" : "+v"(value.raw));
}

// Bounds that keep a NaN in `x`. The instructions do, when it is their second operand.

HWY_INLINE vector_t at_most(vector_t x, vector_t bound) {
    return hn::Min(bound, x);
}

HWY_INLINE vector_t at_least(vector_t x, vector_t bound) {
    return hn::Max(bound, x);
}

/// The nearest integer, for a caller that goes on to saturate it to 16 bits or fewer.
HWY_INLINE integers_t nearest_code(vector_t x) {
#if HWY_TARGET == HWY_AVX3
    // All that is out of range becomes the least integer, so only the upper end needs a bound.
    return integers_t{_mm512_cvtps_epi32(at_most(x, splat(INT16_MAX)).raw)};
#else
    return hn::NearestInt(x);
#endif
}

/// It may take a denormal for zero. The caller has to know that the CPU multiplies in bf16.
HWY_INLINE void store_flushed(vector_t values, hwy::bfloat16_t *to) {
#if HWY_TARGET == HWY_AVX3
    const hn::Rebind<uint16_t, decltype(f32s)> halves;
    hn::Vec<decltype(halves)> rounded;
    asm("vcvtneps2bf16 %1, %0" : "=v"(rounded.raw) : "v"(values.raw));
    hn::StoreU(rounded, halves, reinterpret_cast<uint16_t *>(to));
#else
    const hn::Rebind<hwy::bfloat16_t, decltype(f32s)> halves;
    hn::StoreU(hn::DemoteTo(halves, values), halves, to);
#endif
}

/// A vector in memory, for an instruction to take as its operand.
template <uint32_t Word>
alignas(64) inline constexpr auto repeated = [] {
    std::array<uint32_t, lanes> words{};
    words.fill(Word);
    return words;
}();

/// Keeps those bits of each 32-bit word.
template <uint32_t Mask, class V>
HWY_INLINE V masked(V words) {
#if HWY_TARGET == HWY_AVX2
    // A tile leaves no register for the mask, and GCC would rather spill a sum.
    V kept;
    asm("vpand %2, %1, %0" : "=x"(kept.raw) : "x"(words.raw), "m"(repeated<Mask>));
    return kept;
#else
    return hn::And(words, hn::BitCast(hn::DFromV<V>(), hn::Set(u32s, Mask)));
#endif
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
