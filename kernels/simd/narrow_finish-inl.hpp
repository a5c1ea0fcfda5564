// Carries out a narrow_finish_t, a row of some columns at a time.
#if defined(GRAFT_SIMD_NARROW_FINISH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_NARROW_FINISH_INL
#undef GRAFT_SIMD_NARROW_FINISH_INL
#else
#define GRAFT_SIMD_NARROW_FINISH_INL
#endif

#include "kernels/simd/math-inl.hpp"
#include "kernels/simd/narrow_finish.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// The stages of a finish that a loop has to test for. Each includes those before it.
enum class stages_t : uint8_t { plain, residual, all };

/// In place of the type of a result that only the finish knows.
struct any_result_t {};

/// Returns `visit(element)`, for an element of their type.
template <class Visit>
HWY_INLINE auto with_type_of(const typed_rows_t &rows, const Visit &visit) {
    if (rows.type == dnnl_u8) return visit(uint8_t{});
    if (rows.type == dnnl_bf16) return visit(hwy::bfloat16_t{});
    if (rows.type == dnnl_s8) return visit(int8_t{});
    return visit(float{});
}

/// Keeps in registers what some vectors of columns have in common. `HasBf16` if the CPU is known to
/// round to bf16 in one instruction.
template <int64_t Vectors, bool HasBf16 = false>
class column_finisher_t {
public:
    HWY_INLINE column_finisher_t(const sums_t &sums, const narrow_finish_t &finish)
        : sums_(sums), finish_(finish), factor_(splat(1 / finish.out.codes.scale)),
          row_sums_(sums.codes == nullptr ? nullptr : sums.codes->of_rows),
          clamps_(finish.low > -infinity || finish.high < infinity) {
        clear(scales_);
        clear(bias_);
        clear(zero_points_);
        clear(column_terms_);
    }

    /// To the columns from `offset` on, within the sums. Only a single vector may have fewer than
    /// all lanes.
    HWY_INLINE void move_to(int64_t offset, int64_t last_lanes = lanes) {
        col_ = sums_.first_col + offset;
        last_lanes_ = last_lanes;
        const auto of_columns = [&](const float *vector, int64_t j, float otherwise) GRAFT_LAMBDA {
            return vector == nullptr ? splat(otherwise) : load(vector + col_ + j * lanes);
        };
        const code_sums_t *codes = sums_.codes;
        GRAFT_UNROLLED(j, Vectors) {
            scales_[j] = of_columns(finish_.scales, j, 1) * splat(finish_.source.scale);
            bias_[j] = of_columns(finish_.bias, j, 0);
            if (codes == nullptr) continue;
            zero_points_[j] = hn::ConvertInRangeTo(s32s, of_columns(finish_.zero_points, j, 0)) +
                              hn::Set(s32s, codes->weights_shift);
            const int64_t at = offset + j * lanes;
            const integers_t column_sums = hn::LoadU(
                s32s, codes->of_columns + at / panel_cols * codes->panel_stride + at % panel_cols);
            const int32_t source_zero_point =
                static_cast<int32_t>(finish_.source.zero_point) + codes->source_shift;
            column_terms_[j] = (column_sums - zero_points_[j] * hn::Set(s32s, codes->depth)) *
                               hn::Set(s32s, source_zero_point);
        }
    }

    /// `from` has the current columns of that row of the sums.
    template <class Result = any_result_t, stages_t Stages = stages_t::all>
    HWY_INLINE void finish_row(const float *from, int64_t row) const {
        int64_t result_row = sums_.first_row + row;
        if (finish_.row_map != nullptr) result_row = finish_.row_map[result_row];
        if (result_row == narrow_finish_t::no_row) return;

        vector_t values[Vectors];
        GRAFT_UNROLLED(j, Vectors)
            values[j] = load(from + j * lanes);
        if (Stages == stages_t::all && row_sums_ != nullptr)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = as_lanes(as_integers(values[j]) -
                                     zero_points_[j] * hn::Set(s32s, row_sums_[row]));
        if (sums_.codes != nullptr)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = hn::ConvertTo(f32s, as_integers(values[j]) - column_terms_[j]);
        GRAFT_UNROLLED(j, Vectors)
            values[j] = hn::MulAdd(values[j], scales_[j], bias_[j]);
        if (Stages == stages_t::all && finish_.activation != activation_t::none) activate(values);
        if (Stages != stages_t::plain && finish_.residual.data != nullptr)
            add_residual(values, result_row);
        if (clamps_)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = clamp(values[j], finish_.low, finish_.high);
        store_result<Result>(values, result_row);
    }

private:
    template <class T>
    HWY_INLINE T *element_of(const typed_rows_t &matrix, int64_t row) const {
        return reinterpret_cast<T *>(matrix.data + row * matrix.stride) + col_;
    }

    HWY_INLINE int64_t lanes_in_use() const { return Vectors == 1 ? last_lanes_ : lanes; }

    HWY_INLINE void activate(vector_t (&values)[Vectors]) const {
        if (finish_.activation == activation_t::gelu_erf)
            GRAFT_UNROLLED(j, Vectors)
                values[j] = gelu_erf(values[j]);
        else
            GRAFT_UNROLLED(j, Vectors)
                values[j] = gelu_tanh(values[j]);
    }

    HWY_INLINE void add_residual(vector_t (&values)[Vectors], int64_t row) const {
        const typed_rows_t &residual = finish_.residual;
        const auto add_as = [&]<class T>(T /*type*/) GRAFT_LAMBDA {
            GRAFT_UNROLLED(j, Vectors) {
                const vector_t term =
                    load_up_to(element_of<const T>(residual, row) + j * lanes, lanes_in_use());
                if constexpr (std::is_integral_v<T>)
                    values[j] = hn::MulAdd(term - splat(residual.codes.zero_point),
                                           splat(residual.codes.scale), values[j]);
                else
                    values[j] += term;
            }
        };
        with_type_of(residual, add_as);
    }

    template <class T>
    HWY_INLINE void store_codes(const vector_t (&values)[Vectors], T *to) const {
        const hn::Repartition<int16_t, decltype(f32s)> shorts;
        const auto quantized = [&](int64_t j) GRAFT_LAMBDA {
            return hn::MulAdd(values[j], factor_, splat(finish_.out.codes.zero_point));
        };
        const auto two_vectors = [&](int64_t first) GRAFT_LAMBDA {
            return hn::OrderedDemote2To(shorts, nearest_code(quantized(first)),
                                        nearest_code(quantized(first + 1)));
        };
        if constexpr (Vectors == 4) {
            const hn::Repartition<T, decltype(f32s)> codes;
            hn::StoreU(hn::OrderedDemote2To(codes, two_vectors(0), two_vectors(2)), codes, to);
        } else if constexpr (Vectors == 2) {
            const hn::Rebind<T, decltype(shorts)> codes;
            hn::StoreU(hn::DemoteTo(codes, two_vectors(0)), codes, to);
        } else {
            store_up_to(quantized(0), to, last_lanes_);
        }
    }

    template <class T>
    HWY_INLINE void store_floats(const vector_t (&values)[Vectors], T *to) const {
        GRAFT_UNROLLED(j, Vectors)
            if constexpr (HasBf16 && std::is_same_v<T, hwy::bfloat16_t>)
                store_flushed(values[j], to + j * lanes);
            else
                store_up_to(values[j], to + j * lanes, lanes_in_use());
    }

    template <class T>
    HWY_INLINE void store_result(const vector_t (&values)[Vectors], int64_t row) const {
        if constexpr (std::is_same_v<T, any_result_t>)
            with_type_of(finish_.out, [&]<class Known>(Known)
                                          GRAFT_LAMBDA { store_result<Known>(values, row); });
        else if constexpr (std::is_integral_v<T>)
            store_codes(values, element_of<T>(finish_.out, row));
        else
            store_floats(values, element_of<T>(finish_.out, row));
    }

    // Copies, which no store can alias.
    sums_t sums_;
    narrow_finish_t finish_;
    vector_t factor_; ///< The reciprocal of the result's scale.
    vector_t scales_[Vectors];
    vector_t bias_[Vectors];
    integers_t zero_points_[Vectors];
    integers_t column_terms_[Vectors];
    const int32_t *row_sums_;
    int64_t col_ = 0; ///< Within the result.
    int64_t last_lanes_ = lanes;
    bool clamps_;
};

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
