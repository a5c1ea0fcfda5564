// The instructions behind the rows of the dot table.
//
// Each adds to every 32-bit lane of `sum` some products of that lane in `a` and in `b`. Whatever
// their types, all three travel as `vector_t`. An instruction is written in assembly where its SIMD
// target does not promise it, or where GCC would form many products first and then spill them.
#if defined(GRAFT_SIMD_DOT_INSTRUCTIONS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_DOT_INSTRUCTIONS_INL
#undef GRAFT_SIMD_DOT_INSTRUCTIONS_INL
#else
#define GRAFT_SIMD_DOT_INSTRUCTIONS_INL
#endif

#include <array>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

inline constexpr hn::Repartition<uint8_t, decltype(f32s)> u8s;
inline constexpr hn::Repartition<int8_t, decltype(f32s)> s8s;
inline constexpr hn::Repartition<uint16_t, decltype(f32s)> u16s;
inline constexpr hn::Repartition<int16_t, decltype(f32s)> s16s;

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

/// One instruction both multiplies and adds.
template <int64_t Products>
struct fused_t {
    static constexpr int64_t products_per_lane = Products;
    static constexpr bool is_fused = true;
};

struct fma_t : fused_t<1> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) { accumulate(sum, a, b); }
};

/// Two bf16 times two bf16, into f32.
struct vdpbf16ps_t : fused_t<2> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
#if HWY_TARGET == HWY_AVX3
        asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
        const hn::Repartition<hwy::bfloat16_t, decltype(f32s)> bf16s;
        sum += hn::WidenMulPairwiseAdd(f32s, hn::BitCast(bf16s, a), hn::BitCast(bf16s, b));
#endif
    }
};

/// Four u8 times four s8, into s32. Either operand can be the unsigned one.
template <bool HasSignedB>
struct vpdpbusd_t : fused_t<4> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        const auto left = hn::BitCast(u8s, HasSignedB ? a : b);
        const auto right = hn::BitCast(s8s, HasSignedB ? b : a);
#if HWY_TARGET == HWY_AVX3
        asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#elif HWY_TARGET == HWY_AVX2
        asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
#else
        sum = as_lanes(hn::SumOfMulQuadAccumulate(s32s, left, right, as_integers(sum)));
#endif
    }
    static HWY_INLINE integers_t total(vector_t sum) { return as_integers(sum); }
};

#if GRAFT_X86_WIDE
/// Two s16 times two s16, into s32.
struct vpmaddwd_t {
    static constexpr int64_t products_per_lane = 2;
    static constexpr bool is_fused = false;

    static HWY_INLINE vector_t multiply(vector_t a, vector_t b) {
        vector_t products;
        asm volatile("vpmaddwd %2, %1, %0" : "=v"(products.raw) : "v"(a.raw), "v"(b.raw));
        return products;
    }
    static HWY_INLINE void add(vector_t &sum, vector_t products) {
        asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
    }
    static HWY_INLINE integers_t total(vector_t sum) { return as_integers(sum); }
};

/// Four s8 times four unsigned nibbles, into two sums of 16 bits. They have room for one block.
struct vpmaddubsw_t {
    static constexpr int64_t products_per_lane = 4;
    static constexpr bool is_fused = false;

    static HWY_INLINE vector_t multiply(vector_t a, vector_t b) {
        vector_t products;
        asm volatile("vpmaddubsw %1, %2, %0" : "=v"(products.raw) : "v"(a.raw), "v"(b.raw));
        return products;
    }
    static HWY_INLINE void add(vector_t &sum, vector_t products) {
        asm volatile("vpaddw %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
    }
    static HWY_INLINE integers_t total(vector_t sum) {
        // A tile leaves no register for the ones.
        integers_t totals;
        asm("vpmaddwd %2, %1, %0" : "=v"(totals.raw) : "v"(sum.raw), "m"(repeated<0x00010001>));
        return totals;
    }
};
#endif

/// One row of a tile takes one step along K. `are_zero` says that it is the first of these sums.
template <class Instruction, int64_t Vectors>
HWY_INLINE void accumulate_row(vector_t (&sums)[Vectors], vector_t a, const vector_t (&b)[Vectors],
                               bool are_zero = false) {
    if constexpr (Instruction::is_fused) {
        GRAFT_UNROLLED(j, Vectors)
            Instruction::step(sums[j], a, b[j]);
    } else if (are_zero) {
        GRAFT_UNROLLED(j, Vectors)
            sums[j] = Instruction::multiply(a, b[j]);
    } else {
        // Two products, then their two sums. In that order Zen 3 gives fewer of the additions to
        // the ports that multiply, which is a tenth faster.
        GRAFT_UNROLLED(pair, Vectors / 2) {
            const vector_t first = Instruction::multiply(a, b[2 * pair]);
            const vector_t second = Instruction::multiply(a, b[2 * pair + 1]);
            Instruction::add(sums[2 * pair], first);
            Instruction::add(sums[2 * pair + 1], second);
        }
        if constexpr (Vectors % 2 == 1)
            Instruction::add(sums[Vectors - 1], Instruction::multiply(a, b[Vectors - 1]));
    }
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
