#include <sys/auxv.h>

#include "kernels/simd/cpu_features.hpp"

namespace graft::simd {

bool cpu_has(feature_t feature) {
    // As Linux reports them. The headers of glibc 2.28 lack the last two.
    constexpr uint64_t dot_product = 1 << 20;   // HWCAP_ASIMDDP
    constexpr uint64_t int8_matrices = 1 << 13; // HWCAP2_I8MM
    constexpr uint64_t bf16 = 1 << 14;          // HWCAP2_BF16
    switch (feature) {
    case feature_t::none: return true;
    case feature_t::sdot: return (getauxval(AT_HWCAP) & dot_product) != 0;
    case feature_t::smmla: return (getauxval(AT_HWCAP2) & int8_matrices) != 0;
    case feature_t::bfdot:
    case feature_t::bfmmla: return (getauxval(AT_HWCAP2) & bf16) != 0;
    default: return false;
    }
}

} // namespace graft::simd
