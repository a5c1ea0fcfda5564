#include "kernels/simd/moments.hpp"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/moments.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// So many rows, of which only the first `cols` columns are read.
template <int64_t Rows, class T>
HWY_INLINE void absorb_band(const T *band, int64_t cols, const moments_t &moments) {
    const hn::ScalableTag<double> f64s;
    const auto absorb = [&](int64_t col, const auto &half_at) GRAFT_LAMBDA {
        auto sums = hn::LoadU(f64s, moments.sums + col);
        auto squares = hn::LoadU(f64s, moments.squares + col);
        GRAFT_UNROLLED(row, Rows) {
            const auto values = half_at(band + row * moments.cols + col);
            sums += values;
            squares = hn::MulAdd(values, values, squares);
        }
        hn::StoreU(sums, f64s, moments.sums + col);
        hn::StoreU(squares, f64s, moments.squares + col);
    };
    int64_t col = 0;
    for (; col + lanes / 2 <= cols; col += lanes / 2)
        absorb(col, [&](const T *from) GRAFT_LAMBDA {
            return hn::PromoteTo(f64s, load(from, hn::Half<decltype(f32s)>()));
        });
    if (col < cols)
        absorb(col, [&](const T *from) GRAFT_LAMBDA {
            return hn::PromoteLowerTo(f64s, load_first(from, cols - col));
        });
}

template <class T>
void absorb_moments(const void *data, int64_t count, const moments_t &given) {
    const moments_t moments = given; // No store can alias a copy.
    // As many streams as the hardware prefetches well.
    constexpr int64_t band = 4;
    const T *rows = static_cast<const T *>(data);
    for (; count >= band * moments.cols; count -= band * moments.cols, rows += band * moments.cols)
        absorb_band<band>(rows, moments.cols, moments);
    for (int64_t done = 0; done < count; done += moments.cols)
        absorb_band<1>(rows + done, std::min(moments.cols, count - done), moments);
}

moments_absorber_t select_moments(dnnl_data_type_t type) {
    switch (type) {
    case dnnl_bf16: return &absorb_moments<hwy::bfloat16_t>;
    case dnnl_f16: return &absorb_moments<hwy::float16_t>;
    default: return &absorb_moments<float>;
    }
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_moments);

moments_absorber_t moments_absorber(dnnl_data_type_t type) {
    return HWY_DYNAMIC_DISPATCH(select_moments)(type);
}

} // namespace graft::simd
#endif
