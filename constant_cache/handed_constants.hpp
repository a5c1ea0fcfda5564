// Constants that a caller has handed over. They lie outside the cache: no capacity counts them, and
// nothing evicts or invalidates them.
#pragma once

#include <list>
#include <span>

#include "constant_cache/constant_cache.hpp"
#include "graph/tensor.hpp"

namespace graft {

/// What takes the place of the caller's tensor.
struct handed_constant_t {
    /// For one that some kernel reads as it is.
    static handed_constant_t copy_of(std::span<const std::byte> memory,
                                     const std::shared_ptr<const allocator_t> &allocator);
    /// For one that is needed only in packed form: addresses that nothing else can have, for the
    /// keys of its packed tensors, with no memory behind them.
    static handed_constant_t placeholder(size_t bytes);

    std::byte *address = nullptr;
    bool is_readable = false;
    std::shared_ptr<const void> holder;
    logical_tensor_t description{};
};

/// It only ever grows, so what a reader has found stays valid for as long as this lives.
class handed_constants_t {
public:
    /// What one handover adds.
    struct batch_t {
        /// Calls `pack` unless the key is there already.
        void pin(const constant_key_t &key, function_ref_t<std::shared_ptr<const buffer_t>()> pack);
        /// Adds one constant of another batch under a new id, with all that is pinned there.
        void share(const batch_t &other, size_t other_id, size_t id);

        std::unordered_map<size_t, handed_constant_t> constants; ///< By tensor id.
        std::list<recipe_t> recipes;                             ///< The keys point to these.
        std::unordered_map<constant_key_t, std::shared_ptr<const buffer_t>, constant_key_t::hash_t>
            pinned;
    };

    /// Sees either all of a batch or none of it.
    class reader_t {
    public:
        explicit reader_t(const handed_constants_t &owner) : lock_(owner.mutex_), owner_(owner) {}

        size_t handovers() const { return owner_.handovers_.load(std::memory_order_relaxed); }
        /// Null if the tensor is still the caller's.
        const handed_constant_t *find(size_t id) const;
        std::shared_ptr<const buffer_t> find_pinned(const constant_key_t &key) const;

    private:
        std::shared_lock<std::shared_mutex> lock_;
        const handed_constants_t &owner_;
    };

    bool any() const { return handovers_.load(std::memory_order_relaxed) > 0; }
    bool has(size_t id) const { return any() && reader_t(*this).find(id) != nullptr; }

    /// Fails, and adds nothing, if one of the tensors is here already.
    void add(batch_t batch);

private:
    mutable std::shared_mutex mutex_;
    /// Without the lock it only says whether to take the lock, which orders the rest.
    std::atomic<size_t> handovers_ = 0;
    batch_t all_;
};

} // namespace graft
