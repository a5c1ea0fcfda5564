// Elementwise functions on f32 vectors. Each takes any input, infinities included, passes NaN on,
// and has a relative error of a few ulp unless it says otherwise. Polynomials are minimax fits.
#if defined(GRAFT_SIMD_MATH_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_MATH_INL
#undef GRAFT_SIMD_MATH_INL
#else
#define GRAFT_SIMD_MATH_INL
#endif

#include <limits>
#include <numbers>

#include <hwy/contrib/math/math-inl.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

inline constexpr float infinity = std::numeric_limits<float>::infinity();
inline constexpr float not_a_number = std::numeric_limits<float>::quiet_NaN();

/// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
HWY_INLINE vector_t polynomial(vector_t x, float c0, Rest... rest) {
    if constexpr (sizeof...(rest) == 0)
        return splat(c0);
    else
        return hn::MulAdd(polynomial(x, rest...), x, splat(c0));
}

HWY_INLINE vector_t clamp(vector_t x, float low, float high) {
    return at_most(at_least(x, splat(low)), splat(high));
}

HWY_INLINE vector_t maximum(vector_t a, vector_t b) {
    return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b));
}

HWY_INLINE vector_t minimum(vector_t a, vector_t b) {
    return hn::IfThenElse(hn::IsNaN(b), b, at_most(a, b));
}

/// Added to a small number, it rounds it to an integer n and leaves n + 127 in the low bits.
inline constexpr float exponent_rounder = 0x1.8p23F + 127;

/// 2^n, from n + `exponent_rounder`, for n from -126 to 127. For -127 it is zero.
HWY_INLINE vector_t power_of_two(vector_t rounded) {
    return hn::BitCast(f32s, hn::ShiftLeft<23>(hn::BitCast(s32s, rounded)));
}

/// x = n ln 2 + remainder.
struct reduced_t {
    vector_t rounded; ///< n + `exponent_rounder`
    vector_t remainder;
};

HWY_INLINE reduced_t reduce_by_ln2(vector_t x) {
    const vector_t rounded =
        hn::MulAdd(x, splat(std::numbers::log2e_v<float>), splat(exponent_rounder));
    const vector_t n = rounded - splat(exponent_rounder);
    // The first part of ln 2 is short, so that its product with n is exact even without FMA.
    const vector_t rough = hn::NegMulAdd(n, splat(0.693359375F), x);
    return {rounded, hn::NegMulAdd(n, splat(-2.12194440e-4F), rough)};
}

/// For |r| <= ln(2) / 2.
HWY_INLINE vector_t exp_near_zero(vector_t r) {
    return polynomial(r, 1.0F, 0.999999702F, 0.499991506F, 0.166676372F, 0.0418979637F,
                      0.0082903076F);
}

HWY_INLINE vector_t exp(vector_t x) {
    const auto [rounded, remainder] = reduce_by_ln2(clamp(x, -105.0F, 89.0F));
    // 2^n is applied in two halves, to reach both the subnormals and the largest floats.
    const vector_t n = rounded - splat(exponent_rounder);
    const vector_t half = hn::MulAdd(n, splat(0.5F), splat(exponent_rounder));
    const vector_t rest = n - (half - splat(exponent_rounder)) + splat(exponent_rounder);
    return exp_near_zero(remainder) * power_of_two(half) * power_of_two(rest);
}

/// Below this, the next two functions give zero.
inline constexpr float exp_underflow = -88.0F;

/// For x <= 0.
HWY_INLINE vector_t exp_of_negative(vector_t x) {
    const auto [rounded, remainder] = reduce_by_ln2(at_least(x, splat(exp_underflow)));
    return exp_near_zero(remainder) * power_of_two(rounded);
}

/// For |f| <= 1/2.
HWY_INLINE vector_t exp2_near_zero(vector_t f) {
    return polynomial(f, 1.0F, 0.693147004F, 0.240222424F, 0.0555073358F, 0.00967151299F,
                      0.00132647238F);
}

/// Likewise but shorter, for the terms of a softmax. Its relative error grows as they vanish.
HWY_INLINE vector_t softmax_term(vector_t x) {
    const vector_t bounded = at_least(x, splat(exp_underflow));
    const vector_t log2_e = splat(std::numbers::log2e_v<float>);
    const vector_t rounded = hn::MulAdd(bounded, log2_e, splat(exponent_rounder));
    return exp2_near_zero(hn::MulSub(bounded, log2_e, rounded - splat(exponent_rounder))) *
           power_of_two(rounded);
}

/// e^x - 1 for x <= 0.
HWY_INLINE vector_t expm1_of_negative(vector_t x) {
    const auto [rounded, r] = reduce_by_ln2(at_least(x, splat(-20.0F)));
    const vector_t tail =
        polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836651865F, 0.00138825155F);
    const vector_t scale = power_of_two(rounded);
    return hn::MulAdd(hn::MulAdd(r * r, tail, r), scale, scale - splat(1.0F));
}

HWY_INLINE vector_t negative_abs(vector_t x) {
    return hn::Or(x, hn::SignBit(f32s));
}

HWY_INLINE vector_t log(vector_t x) {
    const vector_t zero = hn::Zero(f32s);
    vector_t special = hn::IfThenElse(hn::Eq(x, zero), splat(-infinity), x);
    special = hn::IfThenElse(hn::Lt(x, zero), splat(not_a_number), special);
    const auto is_ordinary = hn::And(hn::Gt(x, zero), hn::Lt(x, splat(infinity)));
    return hn::IfThenElse(is_ordinary, hn::Log(f32s, x), special);
}

HWY_INLINE vector_t sigmoid(vector_t x) {
    const vector_t small = exp_of_negative(negative_abs(x));
    return hn::IfNegativeThenElse(x, small, splat(1.0F)) / (splat(1.0F) + small);
}

/// A rational fit, which passes one just before the end of its range.
HWY_INLINE vector_t tanh(vector_t x) {
    const vector_t bounded = clamp(x, -10.0F, 10.0F);
    const vector_t square = bounded * bounded;
    const vector_t above =
        polynomial(square, 1.0F, 0.133839801F, 0.00349899614F, 2.0661264e-05F, 1.34198253e-08F);
    const vector_t below =
        polynomial(square, 1.0F, 0.46717301F, 0.0258902069F, 0.000329103845F, 7.80473044e-07F);
    return clamp(bounded * above / below, -1.0F, 1.0F);
}

/// ln(1 + e^x)
HWY_INLINE vector_t softplus(vector_t x) {
    return at_least(x, hn::Zero(f32s)) + hn::Log1p(f32s, exp_of_negative(negative_abs(x)));
}

/// x tanh(softplus(x)), which is x n / (n + 2) with n = e^x (e^x + 2).
HWY_INLINE vector_t mish(vector_t x) {
    const vector_t e = exp(at_most(x, splat(20.0F)));
    const vector_t n = e * (e + splat(2.0F));
    return at_least(x, splat(-200.0F)) * (n / (n + splat(2.0F)));
}

/// Phi(-a) = power * mantissa, where Phi is the normal distribution.
struct normal_tail_t {
    vector_t power;
    vector_t mantissa;
};

/// For 0 <= a <= 12. Its logarithm is so smooth that one polynomial gives it.
HWY_INLINE normal_tail_t normal_tail(vector_t a) {
    const vector_t log2_tail = polynomial(a, -1.0F, -1.15112662F, -0.459037364F, -0.0529532284F,
                                          0.00763811171F, -0.000519218971F, -4.87525649e-05F,
                                          1.4635124e-05F, -1.24900942e-06F, 3.717917e-08F);
    const vector_t rounded = log2_tail + splat(exponent_rounder);
    const vector_t fraction = log2_tail - (rounded - splat(exponent_rounder));
    return {power_of_two(rounded), exp2_near_zero(fraction)};
}

/// x Phi(x) = max(x, 0) - |x| Phi(-|x|). The relative error is 1e-6 down to x = -3; below, the
/// absolute error is 1e-8.
HWY_INLINE vector_t gelu_erf(vector_t x) {
    const vector_t a = at_most(hn::Abs(x), splat(12.0F));
    const auto [power, mantissa] = normal_tail(a);
    return hn::NegMulAdd(a * power, mantissa, at_least(x, hn::Zero(f32s)));
}

/// 1 - 2 Phi(-sqrt(2) x). Near zero that would cancel, and Taylor's series takes over.
HWY_INLINE vector_t erf(vector_t x) {
    const vector_t a = at_most(hn::Abs(x) * splat(std::numbers::sqrt2_v<float>), splat(12.0F));
    const auto [power, mantissa] = normal_tail(a);
    const vector_t far = hn::CopySign(hn::NegMulAdd(power + power, mantissa, splat(1.0F)), x);
    const vector_t series =
        polynomial(x * x, 1.0F, -1.0F / 3, 1.0F / 10, -1.0F / 42, 1.0F / 216, -1.0F / 1320);
    const vector_t near = x * series * splat(2 * std::numbers::inv_sqrtpi_v<float>);
    return hn::IfThenElse(hn::Gt(hn::Abs(x), splat(0.5F)), far, near);
}

/// 0.5 (1 + tanh(u)) is sigmoid(2u), which does not cancel for negative x.
HWY_INLINE vector_t gelu_tanh(vector_t x) {
    constexpr float slope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
    const vector_t bounded = at_least(x, splat(-20.0F));
    return bounded * sigmoid(bounded * polynomial(bounded * bounded, slope, slope * 0.044715F));
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
