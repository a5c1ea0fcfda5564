// Arm's dot products, and the steps that are made of them.
#if defined(GRAFT_SIMD_ARM_STEPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_ARM_STEPS_INL
#undef GRAFT_SIMD_ARM_STEPS_INL
#else
#define GRAFT_SIMD_ARM_STEPS_INL
#endif

#include "kernels/simd/dot_steps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Four s8 times four s8, into s32.
struct sdot_t : instruction_base_t<4> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        GRAFT_NEON(".arch_extension dotprod; sdot %0.4s, %1.16b, %2.16b", sum, a, b);
    }
    static HWY_INLINE void step(vector_t &sum, lane_t a, vector_t b) {
        GRAFT_NEON_BY_LANE(".arch_extension dotprod; sdot %0.4s, %1.16b, %2.4b", sum, a, b);
    }
};

/// Two rows of eight s8 times two such columns, into s32.
struct smmla_t : instruction_base_t<8> {
    static constexpr int64_t span = 2;

    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        GRAFT_NEON(".arch_extension i8mm; smmla %0.4s, %2.16b, %1.16b", sum, a, b);
    }
};

/// Two bf16 times two bf16, into f32. Both additions round to odd, and so are off by up to an ulp.
struct bfdot_t : instruction_base_t<2> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        GRAFT_NEON(".arch_extension bf16; bfdot %0.4s, %1.8h, %2.8h", sum, a, b);
    }
    static HWY_INLINE void step(vector_t &sum, lane_t a, vector_t b) {
        GRAFT_NEON_BY_LANE(".arch_extension bf16; bfdot %0.4s, %1.8h, %2.2h", sum, a, b);
    }
};

/// Two rows of four bf16 times two such columns. It rounds as two `bfdot` in a row do.
struct bfmmla_t : instruction_base_t<4> {
    static constexpr int64_t span = 2;

    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        GRAFT_NEON(".arch_extension bf16; bfmmla %0.4s, %2.8h, %1.8h", sum, a, b);
    }
};

template <class Instruction>
using bf16_by_t =
    step_t<arithmetic_t::bf16, Instruction, source_form_t::bf16, dnnl_bf16, whole_words_t<16>>;
template <class Instruction>
using int8_by_t =
    step_t<arithmetic_t::int8, Instruction, source_form_t::s8, dnnl_s8, whole_words_t<8>>;
template <class Instruction>
using blocks8_by_t =
    step_t<arithmetic_t::blocks, Instruction, source_form_t::s8_blocks, dnnl_s8, whole_words_t<8>>;
/// Nibbles are the same as signed bytes and as unsigned ones.
template <class Instruction>
using blocks4_by_t = step_t<arithmetic_t::blocks, Instruction,
                            Instruction::span == 1 ? source_form_t::split_s8_blocks
                                                   : source_form_t::wide_split_s8_blocks,
                            dnnl_u4, split_words_t<4>>;

using portable_int8_t = step_t<arithmetic_t::int8, portable_quads_t<true>, source_form_t::u8,
                               dnnl_s8, whole_words_t<8>>;

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
