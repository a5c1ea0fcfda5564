// The microkernels of the rows in bf16 and in int8.
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/x86/dot_narrow.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/inner_products-inl.hpp"
#include "kernels/simd/outer_products-inl.hpp"
#include "kernels/simd/x86/steps-inl.hpp"

namespace graft::simd::HWY_NAMESPACE {

#if HWY_TARGET != HWY_AVX2
template void multiply_panels<bf16_by_pairs_t>(const product_t &);
template void multiply_columns<bf16_by_pairs_t>(const product_t &);
#endif
template void multiply_panels<int8_by_quads_t>(const product_t &);
#if GRAFT_X86_WIDE
template void multiply_panels<int8_by_pairs_t>(const product_t &);
#endif

} // namespace graft::simd::HWY_NAMESPACE
