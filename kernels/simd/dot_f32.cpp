// The microkernels of the rows that multiply floats in f32.
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/dot_f32.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/inner_products-inl.hpp"
#include "kernels/simd/outer_products-inl.hpp"

namespace graft::simd::HWY_NAMESPACE {

template void multiply_panels<f32_by_fma_t<float>>(const product_t &);
template void multiply_panels<f32_by_fma_t<hwy::bfloat16_t>>(const product_t &);
template void multiply_panels<f32_by_fma_t<hwy::float16_t>>(const product_t &);
template void multiply_columns<f32_by_fma_t<float>>(const product_t &);
template void multiply_columns<f32_by_fma_t<hwy::bfloat16_t>>(const product_t &);
template void multiply_columns<f32_by_fma_t<hwy::float16_t>>(const product_t &);

} // namespace graft::simd::HWY_NAMESPACE
