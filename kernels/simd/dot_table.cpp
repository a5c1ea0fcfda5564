#include "kernels/simd/dot_table.hpp"

#include <algorithm>
#include <array>

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/dot_table.cpp"
#include <hwy/foreach_target.h>

#if HWY_ARCH_ARM_A64
#include "kernels/simd/arm/rows-inl.hpp"
#else
#include "kernels/simd/x86/rows-inl.hpp"
#endif

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

using enum feature_t;

constexpr dot_t f32_rows[] = {
    row<f32_by_fma_t<float>>("f32 FMA", none, 1),
    row<f32_by_fma_t<hwy::bfloat16_t>>("f32 FMA, bf16 weights", none, 1),
    row<f32_by_fma_t<hwy::float16_t>>("f32 FMA, f16 weights", none, 1),
    row<codes_by_fma_t<8>>("f32 FMA, 8-bit weights", none, 1),
    row<codes_by_fma_t<4>>("f32 FMA, 4-bit weights", none, 1),
};

constexpr auto table = [] {
    std::array<dot_t, std::size(narrow_rows) + std::size(f32_rows)> rows{};
    std::ranges::copy(f32_rows, std::ranges::copy(narrow_rows, rows.begin()).out);
    return rows;
}();

std::span<const dot_t> rows_of_target() {
    return table;
}

int64_t panel_cols_of_target() {
    return panel_cols;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(rows_of_target);
HWY_EXPORT(panel_cols_of_target);

std::span<const dot_t> dot_table() {
    return HWY_DYNAMIC_DISPATCH(rows_of_target)();
}

int64_t panel_width() {
    return HWY_DYNAMIC_DISPATCH(panel_cols_of_target)();
}

} // namespace graft::simd
#endif
