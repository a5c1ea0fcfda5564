// The microkernels of Arm's rows. NEON is the only target, so this file is compiled once.
#include "kernels/simd/arm/steps-inl.hpp"
#include "kernels/simd/blocks-inl.hpp"
#include "kernels/simd/inner_products-inl.hpp"
#include "kernels/simd/outer_products-inl.hpp"

namespace graft::simd::HWY_NAMESPACE {

template void multiply_panels<int8_by_t<smmla_t>>(const product_t &);
template void multiply_blocks<blocks4_by_t<smmla_t>>(const product_t &);
template void multiply_blocks<blocks8_by_t<smmla_t>>(const product_t &);
template void multiply_panels<int8_by_t<sdot_t>>(const product_t &);
template void multiply_blocks<blocks4_by_t<sdot_t>>(const product_t &);
template void multiply_blocks<blocks8_by_t<sdot_t>>(const product_t &);
template void multiply_panels<bf16_by_t<bfmmla_t>>(const product_t &);
template void multiply_panels<bf16_by_t<bfdot_t>>(const product_t &);
template void multiply_columns<bf16_by_t<bfdot_t>>(const product_t &);
template void multiply_panels<portable_int8_t>(const product_t &);

} // namespace graft::simd::HWY_NAMESPACE
