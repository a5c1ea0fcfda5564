#include "backend/native/plan_cache.hpp"

#include <boost/container_hash/hash.hpp>

namespace graft {

std::string plan_t::kernel_names() const {
    std::string names;
    for (const auto &step : kernel.steps())
        names.append(names.empty() ? "" : ",").append(step->name());
    return names.empty() ? "none" : names;
}

size_t signature_hash_t::operator()(const signature_t &signature) const {
    const auto bytes = std::as_bytes(std::span(signature));
    return boost::hash_range(bytes.data(), bytes.data() + bytes.size());
}

plan_cache_t &plan_cache() {
    static auto &cache = *new plan_cache_t;
    return cache;
}

} // namespace graft
