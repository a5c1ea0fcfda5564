#include "backend/native/plan_cache.hpp"

#include <boost/container_hash/hash.hpp>

namespace graft {

size_t plan_cache_t::key_traits_t::operator()(key_t key) const {
    const auto bytes = std::as_bytes(std::span(key.get()));
    return boost::hash_range(bytes.data(), bytes.data() + bytes.size());
}

plan_cache_t &plan_cache_t::instance() {
    static auto &cache = *new plan_cache_t;
    return cache;
}

void plan_cache_t::set_capacity(int entries) {
    const std::scoped_lock lock(mutex_);
    capacity_ = entries;
    trim();
}

size_t plan_cache_t::size() const {
    const std::scoped_lock lock(mutex_);
    return entries_.size();
}

std::shared_ptr<const plan_t> plan_cache_t::find(const signature_t &key) {
    const std::scoped_lock lock(mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return nullptr;
    entries_.splice(entries_.begin(), entries_, found->second);
    return found->second->second;
}

void plan_cache_t::insert(signature_t key, std::shared_ptr<const plan_t> plan) {
    entries_t fresh;
    fresh.emplace_back(std::move(key), std::move(plan));
    const std::scoped_lock lock(mutex_);
    if (!index_.emplace(fresh.front().first, fresh.begin()).second) return;
    entries_.splice(entries_.begin(), fresh);
    trim();
}

void plan_cache_t::trim() {
    for (; entries_.size() > capacity_; entries_.pop_back())
        index_.erase(entries_.back().first);
}

} // namespace graft
