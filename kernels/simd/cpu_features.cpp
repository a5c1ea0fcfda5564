#include "kernels/simd/cpu_features.hpp"

#include <atomic>

namespace graft::simd {
namespace {

/// A bit for each feature. It publishes no other memory, and so needs no order.
std::atomic<unsigned> forbidden = 0;

unsigned bit_of(feature_t feature) {
    return 1U << static_cast<unsigned>(feature);
}

} // namespace

bool may_use(feature_t feature) {
    return (forbidden.load(std::memory_order_relaxed) & bit_of(feature)) == 0 && cpu_has(feature);
}

void set_forbidden(feature_t feature, bool is_forbidden) {
    if (is_forbidden)
        forbidden.fetch_or(bit_of(feature), std::memory_order_relaxed);
    else
        forbidden.fetch_and(~bit_of(feature), std::memory_order_relaxed);
}

} // namespace graft::simd
