#include "backend/stock/cpu.hpp"

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl.h>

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
    if (includes(isa, dnnl_cpu_isa_avx512_core_vnni)) return 0;
    if (includes(isa, dnnl_cpu_isa_avx512_core)) return from_target_up(HWY_AVX3_DL);
    if (includes(isa, dnnl_cpu_isa_avx2)) return from_target_up(HWY_AVX3);
    return from_target_up(HWY_AVX2);
}

} // namespace

cpu_t cpu_t::of(dnnl_cpu_isa_t isa, unsigned runtime) noexcept {
    return {.has_int8_dots = includes(isa, dnnl_cpu_isa_avx2_vnni) ||
                             includes(isa, dnnl_cpu_isa_avx512_core_vnni),
            .has_bf16_dots = includes(isa, dnnl_cpu_isa_avx512_core_bf16),
            .has_amx = includes(isa, dnnl_cpu_isa_avx512_core_amx),
            .has_amx_fp16 = includes(isa, dnnl_cpu_isa_avx512_core_amx_fp16),
            .has_plain_memory = runtime != DNNL_RUNTIME_SYCL};
}

cpu_t this_cpu() {
    return cpu_t::of(dnnl_get_effective_cpu_isa(), dnnl_version()->cpu_runtime);
}

void adopt_isa_limit() {
    [[maybe_unused]] static const bool adopted = [] {
        // The setting belongs to the process, so it is left alone unless it has to change.
        const int64_t excess = targets_beyond(dnnl_get_effective_cpu_isa());
        if (excess != 0) hwy::DisableTargets(excess);
        return true;
    }();
}

} // namespace graft
