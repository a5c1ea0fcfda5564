#include "backend/core/host.hpp"

#include "backend/core/plan.hpp"

namespace graft::core {

void set_constant_cache_bytes(size_t bytes) {
    constant_cache_t::instance().set_capacity(bytes);
}

void set_plan_cache_entries(size_t entries) {
    plan_cache().set_capacity(entries);
}

void invalidate_constants_in(std::span<const std::byte> memory) {
    constant_cache_t::instance().forget(memory);
}

} // namespace graft::core
