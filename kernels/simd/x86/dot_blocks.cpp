// The microkernels of the rows in blocks.
#include "kernels/simd/codes.hpp"
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/x86/dot_blocks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/blocks-inl.hpp"
#include "kernels/simd/x86/steps-inl.hpp"

namespace graft::simd::HWY_NAMESPACE {

template void multiply_blocks<blocks4_by_quads_t>(const product_t &);
template void multiply_blocks<blocks8_by_quads_t>(const product_t &);
#if GRAFT_X86_WIDE
template void multiply_blocks<blocks4_by_pairs_t>(const product_t &);
template void multiply_blocks<blocks8_by_pairs_t>(const product_t &);
#endif

} // namespace graft::simd::HWY_NAMESPACE
