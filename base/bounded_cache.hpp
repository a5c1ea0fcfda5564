// A map of limited size that many threads can read at once.
#pragma once

#include <algorithm>
#include <atomic>
#include <list>
#include <memory>
#include <mutex>
#include <shared_mutex>
#include <unordered_map>

namespace graft {

/// When it is full the oldest entry goes, unless it was used since it was last the oldest. That is
/// close to least recently used, and a hit changes no links.
template <class Key, class Value, class Hash>
class bounded_cache_t {
public:
    explicit bounded_cache_t(size_t capacity = 0) : capacity_(capacity) {}

    void set_capacity(size_t entries) {
        entries_t evicted;
        const std::scoped_lock lock(mutex_);
        capacity_ = entries;
        trim(entries, evicted);
    }

    size_t size() const {
        const std::shared_lock lock(mutex_);
        return entries_.size();
    }

    /// Null on a miss.
    std::shared_ptr<const Value> find(const Key &key) const {
        const std::shared_lock lock(mutex_);
        const auto found = index_.find(key);
        if (found == index_.end()) return nullptr;
        found->second->was_used.store(true, std::memory_order_relaxed);
        return found->second->value;
    }

    /// The entry counts as `weight` entries, or as all that the cache holds if that is less.
    void insert(Key key, std::shared_ptr<const Value> value, size_t weight = 1) {
        // Both lists outlive the lock, so that no entry is made or freed while it is held.
        entries_t fresh;
        entries_t evicted;
        entry_t &entry = fresh.emplace_back(std::move(key), std::move(value), weight);
        const std::scoped_lock lock(mutex_);
        if (capacity_ == 0) return;
        const bool is_new = index_.emplace(entry.key, &entry).second;
        if (!is_new) return;
        trim(capacity_ - std::min(weight, capacity_), evicted);
        entries_.splice(entries_.end(), fresh);
        weight_ += weight;
    }

private:
    struct entry_t {
        Key key;
        std::shared_ptr<const Value> value;
        size_t weight;
        /// Readers set it side by side. The lock orders that, and publishes the value.
        std::atomic<bool> was_used = false;
    };
    using entries_t = std::list<entry_t>;

    /// The caller frees what is evicted, once it has released the lock.
    void trim(size_t weight, entries_t &evicted) {
        while (weight_ > weight) {
            const bool stays = entries_.front().was_used.exchange(false, std::memory_order_relaxed);
            if (!stays) {
                index_.erase(entries_.front().key);
                weight_ -= entries_.front().weight;
            }
            entries_t &next_home = stays ? entries_ : evicted;
            next_home.splice(next_home.end(), entries_, entries_.begin());
        }
    }

    mutable std::shared_mutex mutex_;
    size_t capacity_;
    size_t weight_ = 0; ///< Of all entries together.
    entries_t entries_; ///< The oldest first.
    std::unordered_map<std::reference_wrapper<const Key>, entry_t *, Hash, std::equal_to<Key>>
        index_;
};

} // namespace graft
