// What the instructions behind the rows of the dot table have in common, and the portable ones.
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

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

template <int64_t Products>
struct instruction_base_t {
    static constexpr int64_t products_per_lane = Products;
    /// One instruction both multiplies and adds.
    static constexpr bool is_fused = true;
    /// So many rows of A, and so many words of each, are in one operand. With two, the sums are a
    /// square of two rows by two columns, and B has two words of each of those columns.
    static constexpr int64_t span = 1;

    /// Of sums in integers.
    static HWY_INLINE integers_t total(vector_t sum) { return as_integers(sum); }
};

struct fma_t : instruction_base_t<1> {
    static HWY_INLINE void step(vector_t &sum, auto a, vector_t b) { accumulate(sum, a, b); }
};

/// Four u8 times four s8, into s32. Either operand can be the unsigned one.
template <bool HasSignedB>
struct portable_quads_t : instruction_base_t<4> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        const auto left = hn::BitCast(u8s, HasSignedB ? a : b);
        const auto right = hn::BitCast(s8s, HasSignedB ? b : a);
        sum = as_lanes(hn::SumOfMulQuadAccumulate(s32s, left, right, as_integers(sum)));
    }
};

/// Part of a row of a tile takes one step along K. `are_zero` says that it is the first of these
/// sums.
template <class Instruction, int64_t Vectors>
HWY_INLINE void accumulate_row(vector_t *sums, auto a, const vector_t (&b)[Vectors],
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
