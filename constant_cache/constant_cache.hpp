// Packed forms of constant tensors, shared by all partitions of the process.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <shared_mutex>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <boost/container/static_vector.hpp>

#include "base/containers.hpp"
#include "runtime/memory.hpp"

namespace graft {

/// All that determines a packed tensor's bytes but the contents of its sources: their shapes,
/// strides and types, the ops on them and the packed layout. Its hash is the partition hash.
struct recipe_t {
    explicit recipe_t(std::vector<int64_t> description);

    std::vector<int64_t> words;
    size_t hash;
};

/// The partition hash mixed with the addresses of the constant inputs.
struct constant_key_t {
    /// Weights, with the scales, zero points and statistics that are folded into them.
    using addresses_t = boost::container::static_vector<const void *, 5>;

    struct hash_t {
        size_t operator()(const constant_key_t &key) const { return key.hash; }
    };

    /// The recipe has to outlive the key; the cache keeps a copy of its own.
    constant_key_t(const recipe_t &made_by, addresses_t sources);

    bool operator==(const constant_key_t &other) const {
        return addresses == other.addresses && recipe->words == other.recipe->words;
    }

    const recipe_t *recipe;
    addresses_t addresses;
    size_t hash;
};

/// What the cache asks of whoever wants a packed tensor.
struct constant_source_t {
    int64_t packed_bytes;
    uint64_t sample; ///< A hash of a few elements, compared on every use.
    function_ref_t<uint64_t()> hash_contents;
    function_ref_t<std::shared_ptr<const buffer_t>()> pack;
};

struct constant_cache_statistics_t {
    uint64_t hits = 0;
    uint64_t fills = 0;
    uint64_t rejections = 0;
    uint64_t evictions = 0;
    uint64_t entries = 0;
    uint64_t bytes = 0;
};

class constant_cache_t {
    struct entry_t;

public:
    /// Stands for one of the user's partition handles with its compiled partitions. An entry goes
    /// when the last owner that used it does.
    class owner_t {
    public:
        explicit owner_t(constant_cache_t &cache) : cache_(cache) {}
        ~owner_t() { cache_.release(*this); }
        owner_t(const owner_t &) = delete;
        owner_t &operator=(const owner_t &) = delete;

    private:
        friend class constant_cache_t;
        constant_cache_t &cache_;
        std::unordered_set<entry_t *> entries_;
    };

    /// The process's cache. It is never destroyed, as handles may be until the very end.
    static constant_cache_t &instance();

    bool enabled() const { return capacity() != 0; }
    size_t capacity() const { return capacity_.load(std::memory_order_relaxed); }
    /// Also empties the cache. Running executes keep what they hold.
    void set_capacity(size_t bytes);
    void clear();
    /// Drops the entries that have a source in this memory, and no others.
    void forget(std::span<const std::byte> memory);
    constant_cache_statistics_t statistics() const;

    /// The packed tensor, or null if there is no room for it. Of the threads that race for a key
    /// one packs and the others wait. If it throws, no entry is left and the next one tries.
    std::shared_ptr<const buffer_t> get(const constant_key_t &key, owner_t &owner,
                                        const constant_source_t &source);

private:
    using lock_t = std::unique_lock<std::shared_mutex>;
    /// Entries that have left the cache. They are freed once the lock is released, since that
    /// calls the user's allocator. The list runs through the entries, so that destroying a handle
    /// allocates nothing.
    class removed_t {
    public:
        removed_t() = default;
        ~removed_t() { clear(); }
        removed_t(const removed_t &) = delete;
        removed_t &operator=(const removed_t &) = delete;

        void add(std::shared_ptr<entry_t> entry);
        void clear();

    private:
        std::shared_ptr<entry_t> first_;
    };

    struct entry_t {
        entry_t(const constant_key_t &wanted, const constant_source_t &source)
            : recipe(*wanted.recipe), key(recipe, wanted.addresses), bytes(source.packed_bytes),
              sample(source.sample) {}

        recipe_t recipe;
        constant_key_t key;
        size_t bytes;
        uint64_t sample;
        uint64_t contents = 0;
        std::shared_ptr<const buffer_t> packed; ///< Null while it is being filled.
        std::unordered_set<owner_t *> owners;
        /// Hits write it side by side under the shared lock. Only the exclusive lock reads it, and
        /// that orders it.
        std::atomic<uint64_t> last_use = 0;
        std::shared_ptr<entry_t> next_removed;
    };

    /// A tensor that did not fit.
    struct applicant_t {
        uint64_t waiting_since = 0;
        int rejections = 0;
    };

    std::shared_ptr<const buffer_t> join_or_fill(const constant_key_t &key, owner_t &owner,
                                                 const constant_source_t &source);
    std::shared_ptr<const buffer_t> fill(lock_t &lock, const std::shared_ptr<entry_t> &entry,
                                         owner_t &owner, const constant_source_t &source);
    std::shared_ptr<const buffer_t> hit(entry_t &entry);
    bool make_room(size_t hash, size_t bytes, removed_t &removed);
    bool holds(const entry_t &entry) const;
    void link(entry_t &entry, owner_t &owner);
    void remove(entry_t &entry, removed_t &removed);
    void release(owner_t &owner);

    /// It also publishes the packed bytes: they are written before their entry gets them under this
    /// lock, and read after a hit under it. No atomic has to order anything.
    mutable std::shared_mutex mutex_;
    std::condition_variable_any fill_ended_;
    std::unordered_map<constant_key_t, std::shared_ptr<entry_t>, constant_key_t::hash_t> entries_;
    std::unordered_map<size_t, applicant_t> applicants_;
    /// A fill that has read an older one holds the lock, and so comes before the flush that
    /// follows.
    std::atomic<size_t> capacity_ = 0;
    std::atomic<uint64_t> hits_ = 0; ///< It is only counted.
    constant_cache_statistics_t counts_;
    uint64_t clock_ = 0; ///< Counts the requests that found no entry.
};

} // namespace graft
