// What the portable kernels need to know of NEON, and the few things that Highway lacks. The file
// of this name in x86/ says what each is for.
#if defined(GRAFT_SIMD_ARM_TARGET_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_ARM_TARGET_INL
#undef GRAFT_SIMD_ARM_TARGET_INL
#else
#define GRAFT_SIMD_ARM_TARGET_INL
#endif

#include "kernels/simd/vector_types-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

inline constexpr bool has_32_registers = true;
inline constexpr bool has_f16_conversions = true;
/// There is no masked store.
inline constexpr bool stores_in_pieces = true;
inline constexpr bool has_scaled_addresses = false;
inline constexpr bool loads_in_pairs = true;
/// An instruction can take any lane of a register for its A, so one load serves four steps.
inline constexpr bool multiplies_by_lane = true;

/// The index is a constant once the loops are unrolled.
struct lane_t {
    vector_t words;
    int64_t index;

    /// For an instruction that has no form with a lane.
    HWY_INLINE operator vector_t() const {
        if (index < 2) return index == 0 ? hn::Broadcast<0>(words) : hn::Broadcast<1>(words);
        return index == 2 ? hn::Broadcast<2>(words) : hn::Broadcast<3>(words);
    }
};

HWY_INLINE lane_t word_of_four(const void *first, int64_t index) {
    return {as_lanes(hn::LoadU(u8s, static_cast<const uint8_t *>(first))), index};
}

// NOLINTBEGIN(bugprone-macro-parentheses): the text of an instruction has to be a bare literal.

/// An instruction with the operands sum, b and a. Being volatile, they stay in their order. GCC
/// would otherwise load far ahead, and spill the sums of a tile that fills all registers.
#define GRAFT_NEON(text, sum, a, b) asm volatile(text : "+w"(sum.raw) : "w"(b.raw), "w"(a.raw))

#define GRAFT_NEON_LANE(text, sum, a, b, lane)                                                     \
    asm volatile(text "[%3]" : "+w"(sum.raw) : "w"(b.raw), "w"(a.words.raw), "n"(lane))

/// The same with the lane of `a` appended. The assembler wants a constant even where nothing is
/// unrolled.
#define GRAFT_NEON_BY_LANE(text, sum, a, b)                                                        \
    do {                                                                                           \
        switch (a.index) {                                                                         \
        case 0: GRAFT_NEON_LANE(text, sum, a, b, 0); break;                                        \
        case 1: GRAFT_NEON_LANE(text, sum, a, b, 1); break;                                        \
        case 2: GRAFT_NEON_LANE(text, sum, a, b, 2); break;                                        \
        default: GRAFT_NEON_LANE(text, sum, a, b, 3);                                              \
        }                                                                                          \
    } while (false)

// NOLINTEND(bugprone-macro-parentheses)

HWY_INLINE void accumulate(vector_t &sum, vector_t a, vector_t b) {
    GRAFT_NEON("fmla %0.4s, %1.4s, %2.4s", sum, a, b);
}

HWY_INLINE void accumulate(vector_t &sum, lane_t a, vector_t b) {
    GRAFT_NEON_BY_LANE("fmla %0.4s, %1.4s, %2.s", sum, a, b);
}

HWY_INLINE void accumulate_broadcast(vector_t &sum, const float &a, vector_t b) {
    sum = hn::MulAdd(splat(a), b, sum);
}

HWY_INLINE void conceal_vector(vector_t &value) {
    asm volatile("" : "+w"(value.raw));
}

// Highway's Min and Max are the instructions that drop a NaN.

HWY_INLINE vector_t at_most(vector_t x, vector_t bound) {
    return vector_t(vminq_f32(x.raw, bound.raw));
}

HWY_INLINE vector_t at_least(vector_t x, vector_t bound) {
    return vector_t(vmaxq_f32(x.raw, bound.raw));
}

HWY_INLINE integers_t nearest_code(vector_t x) {
    return hn::NearestInt(x);
}

/// Products in int8 store bf16 too, on CPUs that have no instruction for it.
HWY_INLINE void store_flushed(vector_t values, hwy::bfloat16_t *to) {
    const hn::Rebind<hwy::bfloat16_t, decltype(f32s)> halves;
    hn::StoreU(hn::DemoteTo(halves, values), halves, to);
}

template <uint32_t Mask, class V>
HWY_INLINE V masked(V words) {
    return hn::And(words, hn::BitCast(hn::DFromV<V>(), hn::Set(u32s, Mask)));
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
