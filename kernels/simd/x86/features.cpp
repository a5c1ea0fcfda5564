#include <sys/syscall.h>
#include <unistd.h>

#include "kernels/simd/cpu_features.hpp"

namespace graft::simd {
namespace {

/// Linux saves the tile registers only for a process that has asked for them.
bool has_tile_registers() {
    constexpr int request_permission = 0x1023; // ARCH_REQ_XCOMP_PERM
    constexpr int tile_data = 18;              // XFEATURE_XTILEDATA
    static const bool granted = syscall(SYS_arch_prctl, request_permission, tile_data) == 0;
    return granted;
}

} // namespace

bool cpu_has(feature_t feature) {
    switch (feature) {
    case feature_t::none: return true;
    case feature_t::avx_vnni: return __builtin_cpu_supports("avxvnni");
    case feature_t::avx512_vnni: return __builtin_cpu_supports("avx512vnni");
    case feature_t::avx512_bf16: return __builtin_cpu_supports("avx512bf16");
    case feature_t::amx:
        return __builtin_cpu_supports("amx-int8") && __builtin_cpu_supports("amx-bf16") &&
               __builtin_cpu_supports("avx512bf16") && has_tile_registers();
    default: return false;
    }
}

} // namespace graft::simd
