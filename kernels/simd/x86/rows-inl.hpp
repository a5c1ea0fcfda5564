// x86's rows of the dot table, from the fastest down.
#if defined(GRAFT_SIMD_X86_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_X86_ROWS_INL
#undef GRAFT_SIMD_X86_ROWS_INL
#else
#define GRAFT_SIMD_X86_ROWS_INL
#endif

#include "kernels/simd/dot_row-inl.hpp"
#include "kernels/simd/x86/amx-inl.hpp"
#include "kernels/simd/x86/steps-inl.hpp"

namespace graft::simd::HWY_NAMESPACE {

#if HWY_TARGET == HWY_AVX3
template <class Tiles>
constexpr dot_t amx_row(const char *name, double rate) {
    return {.name = name,
            .needs = feature_t::amx,
            .rate = rate,
            .arithmetic = Tiles::arithmetic,
            .source = Tiles::source,
            .weights = Tiles::weights,
            .kr = Tiles::kr,
            .mr = amx_mr,
            .nr = panel_cols,
            .panels = &multiply_tiles<Tiles>,
            .finishing = &multiply_and_finish<Tiles>,
            .spin = &spin_tiles<Tiles>};
}

template <int Bits>
constexpr dot_t decoding_amx_row(const char *name, double rate) {
    dot_t dot = amx_row<tdpbf16ps_t>(name, rate);
    dot.weights = codes_by_fma_t<Bits>::weights;
    dot.kr = codes_by_fma_t<Bits>::kr;
    dot.panels = &multiply_decoded_tiles<Bits>;
    dot.finishing = nullptr;
    return dot;
}
#endif

inline constexpr dot_t narrow_rows[] = {
#if HWY_TARGET == HWY_AVX3
    amx_row<tdpbusd_t>("int8 AMX", 20),
    amx_row<tdpbf16ps_t>("bf16 AMX", 10),
    decoding_amx_row<4>("bf16 AMX, 4-bit weights", 8),
    decoding_amx_row<8>("bf16 AMX, 8-bit weights", 8),
    row<int8_by_quads_t>("int8 AVX-512 VNNI", feature_t::avx512_vnni, 4),
    row<blocks4_by_quads_t>("4-bit blocks AVX-512 VNNI", feature_t::avx512_vnni, 3),
    row<blocks8_by_quads_t>("8-bit blocks AVX-512 VNNI", feature_t::avx512_vnni, 3),
    row<bf16_by_pairs_t>("bf16 vdpbf16ps", feature_t::avx512_bf16, 2),
#elif HWY_TARGET == HWY_AVX2
    row<int8_by_quads_t>("int8 AVX-VNNI", feature_t::avx_vnni, 4),
    row<blocks4_by_quads_t>("4-bit blocks AVX-VNNI", feature_t::avx_vnni, 3),
    row<blocks8_by_quads_t>("8-bit blocks AVX-VNNI", feature_t::avx_vnni, 3),
#else
    // Highway's forms of those instructions. Every CPU thus tests all that surrounds them.
    row<int8_by_quads_t>("int8 portable", feature_t::none, 1),
    row<blocks4_by_quads_t>("4-bit blocks portable", feature_t::none, 1),
    row<blocks8_by_quads_t>("8-bit blocks portable", feature_t::none, 1),
    row<bf16_by_pairs_t>("bf16 portable", feature_t::none, 1),
#endif
#if GRAFT_X86_WIDE
    row<blocks4_by_pairs_t>("4-bit blocks vpmaddubsw", feature_t::none, 2.5),
    row<int8_by_pairs_t>("int8 vpmaddwd", feature_t::none, 1.5),
    row<blocks8_by_pairs_t>("8-bit blocks vpmaddwd", feature_t::none, 1.4),
#endif
};

} // namespace graft::simd::HWY_NAMESPACE

#endif
