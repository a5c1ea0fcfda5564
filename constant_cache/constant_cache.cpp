#include "constant_cache/constant_cache.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include <boost/container_hash/hash.hpp>

namespace graft {

recipe_t::recipe_t(std::vector<int64_t> description)
    : words(std::move(description)), hash(boost::hash_range(words.begin(), words.end())) {}

constant_key_t::constant_key_t(const recipe_t &made_by, addresses_t sources)
    : recipe(&made_by), addresses(std::move(sources)), hash(made_by.hash) {
    boost::hash_range(hash, addresses.begin(), addresses.end());
}

void constant_cache_t::removed_t::add(std::shared_ptr<entry_t> entry) {
    entry->next_removed = std::move(first_);
    first_ = std::move(entry);
}

void constant_cache_t::removed_t::clear() {
    // One at a time, since a chain of destructors could overflow the stack.
    while (first_)
        first_ = std::exchange(first_->next_removed, nullptr);
}

constant_cache_t &constant_cache_t::instance() {
    static auto &cache = *new constant_cache_t;
    return cache;
}

void constant_cache_t::set_capacity(size_t bytes) {
    capacity_.store(bytes, std::memory_order_relaxed);
    clear();
}

void constant_cache_t::clear() {
    removed_t removed;
    const lock_t lock(mutex_);
    while (!entries_.empty())
        remove(*entries_.begin()->second, removed);
    applicants_.clear();
}

void constant_cache_t::forget(std::span<const std::byte> memory) {
    const auto is_within = [&](const void *address) {
        return !std::less<>()(address, memory.data()) &&
               std::less<>()(address, memory.data() + memory.size());
    };
    removed_t removed;
    const lock_t lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
        entry_t &entry = *next->second;
        ++next;
        if (std::ranges::any_of(entry.key.addresses, is_within)) remove(entry, removed);
    }
}

constant_cache_statistics_t constant_cache_t::statistics() const {
    const std::shared_lock lock(mutex_);
    constant_cache_statistics_t result = counts_;
    result.hits = hits_.load(std::memory_order_relaxed);
    result.entries = entries_.size();
    return result;
}

std::shared_ptr<const buffer_t> constant_cache_t::get(const constant_key_t &key, owner_t &owner,
                                                      const constant_source_t &source) {
    {
        const std::shared_lock lock(mutex_);
        if (const auto found = entries_.find(key); found != entries_.end()) {
            entry_t &entry = *found->second;
            if (entry.sample == source.sample && entry.owners.contains(&owner)) return hit(entry);
        }
    }
    return join_or_fill(key, owner, source);
}

std::shared_ptr<const buffer_t> constant_cache_t::join_or_fill(const constant_key_t &key,
                                                               owner_t &owner,
                                                               const constant_source_t &source) {
    removed_t removed;
    std::optional<uint64_t> contents;
    lock_t lock(mutex_);
    // Each turn looks the key up afresh, as anything may happen while the lock is released.
    for (auto found = entries_.find(key); found != entries_.end(); found = entries_.find(key)) {
        entry_t &entry = *found->second;
        if (!entry.packed) {
            fill_ended_.wait(lock);
        } else if (entry.sample != source.sample || (contents && *contents != entry.contents)) {
            remove(entry, removed);
        } else if (contents || entry.owners.contains(&owner)) {
            link(entry, owner);
            return hit(entry);
        } else {
            // An address is not an identity: a newcomer may hold another model's weights there.
            lock.unlock();
            contents = source.hash_contents();
            lock.lock();
        }
    }

    ++clock_;
    if (!make_room(key.hash, source.packed_bytes, removed)) {
        ++counts_.rejections;
        return nullptr;
    }
    const auto entry = std::make_shared<entry_t>(key, source);
    entries_.emplace(entry->key, entry);
    counts_.bytes += entry->bytes;
    lock.unlock();
    removed.clear();
    return fill(lock, entry, owner, source);
}

/// Takes the lock released, and returns with it held.
std::shared_ptr<const buffer_t> constant_cache_t::fill(lock_t &lock,
                                                       const std::shared_ptr<entry_t> &entry,
                                                       owner_t &owner,
                                                       const constant_source_t &source) {
    try {
        std::shared_ptr<const buffer_t> packed = source.pack();
        const uint64_t contents = source.hash_contents();
        lock.lock();
        // After a flush in the meantime, the result serves this call alone.
        if (holds(*entry)) {
            link(*entry, owner);
            entry->contents = contents;
            entry->packed = packed;
            entry->last_use.store(clock_, std::memory_order_relaxed);
        }
        ++counts_.fills;
        fill_ended_.notify_all();
        return packed;
    } catch (...) {
        if (!lock.owns_lock()) lock.lock();
        removed_t removed;
        if (holds(*entry)) remove(*entry, removed);
        throw;
    }
}

std::shared_ptr<const buffer_t> constant_cache_t::hit(entry_t &entry) {
    entry.last_use.store(clock_, std::memory_order_relaxed);
    hits_.fetch_add(1, std::memory_order_relaxed);
    return entry.packed;
}

// A model runs its layers in a loop, so the least recently used weight is the very next one needed
// and LRU would never hit. Residents therefore stay, unless they sat idle during the whole time in
// which one applicant was turned away again and again.
bool constant_cache_t::make_room(size_t hash, size_t bytes, removed_t &removed) {
    constexpr int patience = 8;
    constexpr size_t max_applicants = 4096;
    const size_t limit = capacity();
    if (bytes > limit) return false;
    if (counts_.bytes <= limit - bytes) return true;

    if (applicants_.size() >= max_applicants) applicants_.clear();
    applicant_t &applicant = applicants_.try_emplace(hash, applicant_t{clock_}).first->second;
    if (++applicant.rejections <= patience) return false;
    const uint64_t waiting_since = applicant.waiting_since;
    applicants_.erase(hash);

    const auto last_use = [](const entry_t *entry) {
        return entry->last_use.load(std::memory_order_relaxed);
    };
    std::vector<entry_t *> idle;
    size_t idle_bytes = 0;
    for (const auto &[key, entry] : entries_) {
        if (!entry->packed || last_use(entry.get()) >= waiting_since) continue;
        idle.push_back(entry.get());
        idle_bytes += entry->bytes;
    }
    if (counts_.bytes - idle_bytes > limit - bytes) return false;
    std::ranges::sort(idle, {}, last_use);
    for (auto victim = idle.begin(); counts_.bytes > limit - bytes; ++victim) {
        remove(**victim, removed);
        ++counts_.evictions;
    }
    return true;
}

bool constant_cache_t::holds(const entry_t &entry) const {
    const auto found = entries_.find(entry.key);
    return found != entries_.end() && found->second.get() == &entry;
}

void constant_cache_t::link(entry_t &entry, owner_t &owner) {
    entry.owners.insert(&owner);
    try {
        owner.entries_.insert(&entry);
    } catch (...) {
        entry.owners.erase(&owner);
        throw;
    }
}

void constant_cache_t::remove(entry_t &entry, removed_t &removed) {
    const auto found = entries_.find(entry.key);
    removed.add(found->second);
    for (owner_t *owner : entry.owners)
        owner->entries_.erase(&entry);
    counts_.bytes -= entry.bytes;
    entries_.erase(found);
    fill_ended_.notify_all();
}

void constant_cache_t::release(owner_t &owner) {
    removed_t removed;
    const lock_t lock(mutex_);
    for (entry_t *entry : owner.entries_) {
        entry->owners.erase(&owner);
        if (entry->owners.empty()) remove(*entry, removed);
    }
}

} // namespace graft
