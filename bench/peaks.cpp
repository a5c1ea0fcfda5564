#include "bench/peaks.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/peaks.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/integer_steps-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// `Step(sum, a, b)` adds `products_per_lane` products to each lane of the sum.
template <auto Step, class Vector>
HWY_INLINE double spin(Vector operand, int products_per_lane) {
    // Enough independent sums to hide the latency of any of the instructions.
    constexpr int64_t chains = 12;
    constexpr int64_t turns = 10'000'000;
    const hn::DFromV<Vector> tag;
    Vector sums[chains];
    GRAFT_UNROLLED(i, chains)
        sums[i] = hn::Zero(tag);
    for (int64_t turn = 0; turn < turns; ++turn) {
        GRAFT_UNROLLED(i, chains) {
#if HWY_ARCH_X86
            // Or the compiler would form one product for all the sums.
            asm volatile("" : "+v"(operand.raw));
#endif
            Step(sums[i], operand, operand);
        }
    }
    GRAFT_UNROLLED(i, chains) {
        [[maybe_unused]] const volatile auto kept = hn::ReduceSum(tag, sums[i]);
    }
    return 2.0 * products_per_lane * lanes * chains * turns;
}

double spin_floats() {
    return spin<accumulate>(splat(0.5F), 1);
}

double spin_quads() {
    return spin<accumulate_quads>(hn::Set(s32s, 1), 4);
}

double spin_exact_bytes() {
    return has_vnni ? spin_quads() : spin<accumulate_pairs>(hn::BitCast(f32s, hn::Set(s32s, 1)), 2);
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(spin_exact_bytes);
HWY_EXPORT(spin_floats);
HWY_EXPORT(spin_quads);

double spin_f32_products() {
    return HWY_DYNAMIC_DISPATCH(spin_floats)();
}

double spin_int8_products() {
    return HWY_DYNAMIC_DISPATCH(spin_exact_bytes)();
}

double spin_int4_products() {
    return HWY_DYNAMIC_DISPATCH(spin_quads)();
}

} // namespace graft::simd
#endif
