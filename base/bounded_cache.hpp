// A map of limited size that many threads can read at once.
#pragma once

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

    void insert(Key key, std::shared_ptr<const Value> value) {
        entries_t fresh, evicted;
        entry_t &entry = fresh.emplace_back(std::move(key), std::move(value));
        const std::scoped_lock lock(mutex_);
        if (capacity_ == 0 || !index_.emplace(entry.key, &entry).second) return;
        trim(capacity_ - 1, evicted);
        entries_.splice(entries_.end(), fresh);
    }

private:
    struct entry_t {
        Key key;
        std::shared_ptr<const Value> value;
        std::atomic<bool> was_used = false;
    };
    using entries_t = std::list<entry_t>;

    /// The caller frees what is evicted, once it has released the lock.
    void trim(size_t size, entries_t &evicted) {
        while (entries_.size() > size) {
            const bool stays = entries_.front().was_used.exchange(false, std::memory_order_relaxed);
            if (!stays) index_.erase(entries_.front().key);
            entries_t &next_home = stays ? entries_ : evicted;
            next_home.splice(next_home.end(), entries_, entries_.begin());
        }
    }

    mutable std::shared_mutex mutex_;
    size_t capacity_;
    entries_t entries_; ///< The oldest first.
    std::unordered_map<std::reference_wrapper<const Key>, entry_t *, Hash, std::equal_to<Key>>
        index_;
};

} // namespace graft
