#include "kernels/simd/narrow_finish.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/narrow_finish.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/math-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// Four vectors of f32 make one of bytes. They also share the cost of the branches on the types.
constexpr int64_t finish_batch = 4;

template <class T>
HWY_INLINE T *element_of(const typed_rows_t &matrix, int64_t row, int64_t col) {
    return reinterpret_cast<T *>(matrix.data + row * matrix.stride) + col;
}

/// `last_lanes` are in use in the last vector.
template <int64_t Vectors>
HWY_INLINE void add_residual(vector_t (&values)[Vectors], const typed_rows_t &residual, int64_t row,
                             int64_t col, int64_t last_lanes) {
    const auto add_as = [&]<class T>(T /*type*/) GRAFT_LAMBDA {
        GRAFT_UNROLLED(j, Vectors) {
            const vector_t term =
                load_up_to(element_of<const T>(residual, row, col + j * lanes), last_lanes);
            if constexpr (std::is_integral_v<T>)
                values[j] = hn::MulAdd(term - splat(residual.codes.zero_point),
                                       splat(residual.codes.scale), values[j]);
            else
                values[j] += term;
        }
    };
    if (residual.type == dnnl_u8) return add_as(uint8_t{});
    if (residual.type == dnnl_bf16) return add_as(hwy::bfloat16_t{});
    if (residual.type == dnnl_s8) return add_as(int8_t{});
    add_as(float{});
}

/// `factor` is the reciprocal of the scale.
template <int64_t Vectors>
HWY_INLINE void store_result(vector_t (&values)[Vectors], const typed_rows_t &out, vector_t factor,
                             int64_t row, int64_t col, int64_t last_lanes) {
    const auto store_as = [&]<class T>(T /*type*/) GRAFT_LAMBDA {
        T *to = element_of<T>(out, row, col);
        if constexpr (std::is_integral_v<T>)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = hn::MulAdd(values[j], factor, splat(out.codes.zero_point));
        if constexpr (std::is_integral_v<T> && Vectors == finish_batch) {
            const hn::Repartition<int16_t, decltype(f32s)> shorts;
            const hn::Repartition<T, decltype(f32s)> codes;
            const auto two_vectors = [&](int64_t first) GRAFT_LAMBDA {
                return hn::OrderedDemote2To(shorts, hn::NearestInt(values[first]),
                                            hn::NearestInt(values[first + 1]));
            };
            hn::StoreU(hn::OrderedDemote2To(codes, two_vectors(0), two_vectors(2)), codes, to);
        } else {
            GRAFT_UNROLLED(j, Vectors)
                store_up_to(values[j], to + j * lanes, last_lanes);
        }
    };
    if (out.type == dnnl_u8) return store_as(uint8_t{});
    if (out.type == dnnl_bf16) return store_as(hwy::bfloat16_t{});
    if (out.type == dnnl_s8) return store_as(int8_t{});
    store_as(float{});
}

/// All rows of some vectors of columns. Only a single vector may have fewer than all lanes.
template <int64_t Vectors>
HWY_INLINE void finish_columns(const sums_t &sums, const narrow_finish_t &finish, int64_t offset,
                               int64_t last_lanes) {
    const int64_t col = sums.first_col + offset;
    const auto of_columns = [&](const float *vector, int64_t j, float otherwise) GRAFT_LAMBDA {
        return vector == nullptr ? splat(otherwise) : load(vector + col + j * lanes);
    };
    const code_sums_t *codes = sums.codes;
    const int32_t *row_sums = codes == nullptr ? nullptr : codes->of_rows;
    vector_t scales[Vectors];
    vector_t bias[Vectors];
    integers_t zero_points[Vectors] = {};
    integers_t column_terms[Vectors] = {};
    GRAFT_UNROLLED(j, Vectors) {
        scales[j] = of_columns(finish.scales, j, 1) * splat(finish.source.scale);
        bias[j] = of_columns(finish.bias, j, 0);
        if (codes == nullptr) continue;
        zero_points[j] = hn::ConvertInRangeTo(s32s, of_columns(finish.zero_points, j, 0)) +
                         hn::Set(s32s, codes->weights_shift);
        const int64_t at = offset + j * lanes;
        const integers_t column_sums = hn::LoadU(
            s32s, codes->of_columns + at / panel_cols * codes->panel_stride + at % panel_cols);
        column_terms[j] =
            (column_sums - zero_points[j] * hn::Set(s32s, codes->depth)) *
            hn::Set(s32s, static_cast<int32_t>(finish.source.zero_point) + codes->source_shift);
    }
    const bool clamps = finish.low > -infinity || finish.high < infinity;
    const vector_t factor = splat(1 / finish.out.codes.scale);

    for (int64_t row = 0; row < sums.rows; ++row) {
        vector_t values[Vectors];
        GRAFT_UNROLLED(j, Vectors)
            values[j] = load(sums.data + row * sums.stride + offset + j * lanes);
        if (row_sums != nullptr)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = as_lanes(as_integers(values[j]) -
                                     zero_points[j] * hn::Set(s32s, row_sums[row]));
        if (codes != nullptr)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = hn::ConvertTo(f32s, as_integers(values[j]) - column_terms[j]);
        GRAFT_UNROLLED(j, Vectors)
            values[j] = hn::MulAdd(values[j], scales[j], bias[j]);
        if (finish.residual.data != nullptr)
            add_residual(values, finish.residual, sums.first_row + row, col, last_lanes);
        if (clamps)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = clamp(values[j], finish.low, finish.high);
        store_result(values, finish.out, factor, sums.first_row + row, col, last_lanes);
    }
}

void finish_sums(const sums_t &given, const narrow_finish_t &how) {
    // Copies, which no store can alias.
    const sums_t sums = given;
    const narrow_finish_t finish = how;
    int64_t col = 0;
    for (; col + finish_batch * lanes <= sums.cols; col += finish_batch * lanes)
        finish_columns<finish_batch>(sums, finish, col, lanes);
    for (; col < sums.cols; col += lanes)
        finish_columns<1>(sums, finish, col, sums.cols - col);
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
