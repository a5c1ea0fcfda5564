// Arm's rows of the dot table, from the fastest down. Each instruction issues as often as an FMA on
// the Neoverse cores, so the rates are their products for each lane, less what blocks spend on
// scales.
#if defined(GRAFT_SIMD_ARM_ROWS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_ARM_ROWS_INL
#undef GRAFT_SIMD_ARM_ROWS_INL
#else
#define GRAFT_SIMD_ARM_ROWS_INL
#endif

#include "kernels/simd/arm/steps-inl.hpp"
#include "kernels/simd/dot_row-inl.hpp"

namespace graft::simd::HWY_NAMESPACE {

inline constexpr dot_t narrow_rows[] = {
    row<int8_by_t<smmla_t>>("int8 smmla", feature_t::smmla, 8),
    row<blocks4_by_t<smmla_t>>("4-bit blocks smmla", feature_t::smmla, 3.5),
    row<blocks8_by_t<smmla_t>>("8-bit blocks smmla", feature_t::smmla, 4),
    row<int8_by_t<sdot_t>>("int8 sdot", feature_t::sdot, 4),
    row<blocks4_by_t<sdot_t>>("4-bit blocks sdot", feature_t::sdot, 2.5),
    row<blocks8_by_t<sdot_t>>("8-bit blocks sdot", feature_t::sdot, 2.5),
    row<bf16_by_t<bfmmla_t>>("bf16 bfmmla", feature_t::bfmmla, 4),
    row<bf16_by_t<bfdot_t>>("bf16 bfdot", feature_t::bfdot, 2),
    // Sums of codes have to be exact on the oldest cores too.
    row<portable_int8_t>("int8 portable", feature_t::none, 0.5),
};

} // namespace graft::simd::HWY_NAMESPACE

#endif
