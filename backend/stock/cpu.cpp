#include "backend/stock/cpu.hpp"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

#include "kernels/simd/cpu_features.hpp"

namespace graft {
namespace {

/// The number of an instruction set has the bits of all those that it builds on.
bool includes(dnnl_cpu_isa_t isa, dnnl_cpu_isa_t part) {
    return (isa & part) == part;
}

/// Highway numbers its x86 targets from the widest down, so these are a target and all wider ones.
constexpr int64_t from_target_up(int64_t target) {
    return target | (target - 1);
}

int64_t targets_beyond(dnnl_cpu_isa_t isa) {
    if (includes(isa, dnnl_cpu_isa_avx512_core)) return 0;
    if (includes(isa, dnnl_cpu_isa_avx2)) return from_target_up(HWY_AVX3);
    return from_target_up(HWY_AVX2);
}

void forbid_features_beyond(dnnl_cpu_isa_t isa) {
    using enum simd::feature_t;
    simd::set_forbidden(avx_vnni, !includes(isa, dnnl_cpu_isa_avx2_vnni));
    simd::set_forbidden(avx512_vnni, !includes(isa, dnnl_cpu_isa_avx512_core_vnni));
    simd::set_forbidden(avx512_bf16, !includes(isa, dnnl_cpu_isa_avx512_core_bf16));
    simd::set_forbidden(amx, !includes(isa, dnnl_cpu_isa_avx512_core_amx));
}

} // namespace

cpu_t cpu_t::of(dnnl_cpu_isa_t isa, unsigned runtime) noexcept {
    return {.has_amx = includes(isa, dnnl_cpu_isa_avx512_core_amx),
            .has_amx_fp16 = includes(isa, dnnl_cpu_isa_avx512_core_amx_fp16),
            .has_plain_memory = runtime != DNNL_RUNTIME_SYCL};
}

cpu_t this_cpu() {
    return cpu_t::of(dnnl_get_effective_cpu_isa(), dnnl_version()->cpu_runtime);
}

void adopt_isa_limit() {
    [[maybe_unused]] static const bool adopted = [] {
        // The setting belongs to the process, so it is left alone unless it has to change.
        const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
        const int64_t excess = targets_beyond(isa);
        if (excess != 0) hwy::DisableTargets(excess);
        forbid_features_beyond(isa);
        return true;
    }();
}

} // namespace graft
