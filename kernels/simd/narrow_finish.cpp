#include "kernels/simd/narrow_finish.hpp"

#include <tuple>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/narrow_finish.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/narrow_finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// Four vectors of f32 make one of bytes. They also share the cost of the branches on the types.
constexpr int64_t finish_batch = 4;

/// The columns from `col` on, for as long as `least_cols` of them are left.
template <int64_t Vectors>
HWY_INLINE void finish_columns(const sums_t &sums, const narrow_finish_t &finish,
                               int64_t least_cols, int64_t &col) {
    const auto [data, stride, rows, cols] =
        std::tuple{sums.data, sums.stride, sums.rows, sums.cols};
    if (cols - col < least_cols) return;
    column_finisher_t<Vectors> finisher(sums, finish);
    for (; cols - col >= least_cols; col += Vectors * lanes) {
        finisher.move_to(col, cols - col);
        for (int64_t row = 0; row < rows; ++row)
            finisher.finish_row(data + row * stride + col, row);
    }
}

void finish_sums(const sums_t &sums, const narrow_finish_t &finish) {
    int64_t col = 0;
    finish_columns<finish_batch>(sums, finish, finish_batch * lanes, col);
    finish_columns<1>(sums, finish, 1, col);
}

narrow_finisher_t select_narrow_finisher() {
    return &finish_sums;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_narrow_finisher);

narrow_finisher_t narrow_finisher() {
    return HWY_DYNAMIC_DISPATCH(select_narrow_finisher)();
}

} // namespace graft::simd
#endif
