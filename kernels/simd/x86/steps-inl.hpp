// x86's dot products, and the steps that are made of them.
#if defined(GRAFT_SIMD_X86_STEPS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_X86_STEPS_INL
#undef GRAFT_SIMD_X86_STEPS_INL
#else
#define GRAFT_SIMD_X86_STEPS_INL
#endif

#include "kernels/simd/dot_steps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// Two bf16 times two bf16, into f32.
struct vdpbf16ps_t : instruction_base_t<2> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
#if HWY_TARGET == HWY_AVX3
        asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
        const hn::Repartition<hwy::bfloat16_t, decltype(f32s)> bf16s;
        sum += hn::WidenMulPairwiseAdd(f32s, hn::BitCast(bf16s, a), hn::BitCast(bf16s, b));
#endif
    }
};

#if GRAFT_X86_WIDE
/// Four u8 times four s8, into s32. Either operand can be the unsigned one.
template <bool HasSignedB>
struct vpdpbusd_t : instruction_base_t<4> {
    static HWY_INLINE void step(vector_t &sum, vector_t a, vector_t b) {
        const auto left = hn::BitCast(u8s, HasSignedB ? a : b);
        const auto right = hn::BitCast(s8s, HasSignedB ? b : a);
#if HWY_TARGET == HWY_AVX3
        asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum.raw) : "v"(left.raw), "v"(right.raw));
#else
        asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum.raw) : "x"(left.raw), "x"(right.raw));
#endif
    }
};

/// Two s16 times two s16, into s32.
struct vpmaddwd_t : instruction_base_t<2> {
    static constexpr bool is_fused = false;

    static HWY_INLINE vector_t multiply(vector_t a, vector_t b) {
        vector_t products;
        asm volatile("vpmaddwd %2, %1, %0" : "=v"(products.raw) : "v"(a.raw), "v"(b.raw));
        return products;
    }
    static HWY_INLINE void add(vector_t &sum, vector_t products) {
        asm volatile("vpaddd %1, %0, %0" : "+v"(sum.raw) : "v"(products.raw));
    }
};

/// Four s8 times four unsigned nibbles, into two sums of 16 bits. They have room for one block.
struct vpmaddubsw_t : instruction_base_t<4> {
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
#else
template <bool HasSignedB>
using vpdpbusd_t = portable_quads_t<HasSignedB>;
#endif

using bf16_by_pairs_t =
    step_t<arithmetic_t::bf16, vdpbf16ps_t, source_form_t::bf16, dnnl_bf16, whole_words_t<16>>;

using int8_by_quads_t =
    step_t<arithmetic_t::int8, vpdpbusd_t<true>, source_form_t::u8, dnnl_s8, whole_words_t<8>>;
using blocks8_by_quads_t = step_t<arithmetic_t::blocks, vpdpbusd_t<false>, source_form_t::s8_blocks,
                                  dnnl_u8, whole_words_t<8>>;
using blocks4_by_quads_t = step_t<arithmetic_t::blocks, vpdpbusd_t<false>,
                                  source_form_t::split_s8_blocks, dnnl_u4, split_words_t<4>>;

#if GRAFT_X86_WIDE
using int8_by_pairs_t =
    step_t<arithmetic_t::int8, vpmaddwd_t, source_form_t::split_s16, dnnl_u8, split_words_t<8>>;
using blocks8_by_pairs_t = step_t<arithmetic_t::blocks, vpmaddwd_t, source_form_t::split_s16_blocks,
                                  dnnl_u8, split_words_t<8>>;
using blocks4_by_pairs_t = step_t<arithmetic_t::blocks, vpmaddubsw_t,
                                  source_form_t::split_s8_blocks, dnnl_u4, split_words_t<4>>;
#endif

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
