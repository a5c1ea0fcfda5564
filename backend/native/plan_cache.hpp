// The compiled-partition cache.
#pragma once

#include <list>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "graph/signature.hpp"
#include "kernels/sequence.hpp"

namespace graft {

/// What compiling a partition yields. It knows no ids, no engine and no data, so equal partitions
/// of different graphs share it, and holding it keeps no packed weight alive.
struct plan_t {
    explicit plan_t(kernel_list_t steps) : kernel(std::move(steps)) {}

    sequence_kernel_t kernel;
    std::vector<tensor_t> tensors; ///< As in `context_t`.
};

/// Drops the least recently used plan when it is full.
class plan_cache_t {
public:
    static plan_cache_t &instance();

    void set_capacity(int entries);
    size_t size() const;

    /// Null on a miss.
    std::shared_ptr<const plan_t> find(const signature_t &key);
    void insert(signature_t key, std::shared_ptr<const plan_t> plan);

private:
    using entries_t = std::list<std::pair<signature_t, std::shared_ptr<const plan_t>>>;
    using key_t = std::reference_wrapper<const signature_t>;

    struct key_traits_t {
        size_t operator()(key_t key) const;
        bool operator()(key_t first, key_t second) const { return first.get() == second.get(); }
    };

    void trim();

    mutable std::mutex mutex_;
    size_t capacity_ = 0;
    entries_t entries_; ///< The most recent first.
    std::unordered_map<key_t, entries_t::iterator, key_traits_t, key_traits_t> index_;
};

} // namespace graft
