// The dot-product instructions that a CPU may have beyond those of its SIMD target.
#pragma once

#include <cstdint>

namespace graft::simd {

enum class feature_t : uint8_t {
    none,
    // x86
    avx_vnni,
    avx512_vnni,
    avx512_bf16,
    amx,
    // Arm
    sdot,
    smmla,
    bfdot,
    bfmmla,
};

constexpr bool is_of_x86(feature_t feature) {
    return feature >= feature_t::avx_vnni && feature <= feature_t::amx;
}

/// Each architecture's folder defines it. The first question about AMX asks Linux for the tile
/// registers.
bool cpu_has(feature_t feature);

/// Whether the CPU has it, and it is not forbidden.
bool may_use(feature_t feature);

/// While a feature is forbidden, `may_use` says no. Plans that exist already keep it.
void set_forbidden(feature_t feature, bool is_forbidden);

} // namespace graft::simd
