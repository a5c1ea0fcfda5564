// Plans, and the cache that holds them.
#pragma once

#include "base/bounded_cache.hpp"
#include "graph/signature.hpp"
#include "kernels/sequence.hpp"

namespace graft::core {

/// What compiling a segment yields. It knows no ids, no host and no data, so equal segments of
/// different graphs share it, and holding it keeps no packed weight alive.
struct plan_t {
    /// Takes the context's tensors. `why_foreign` is empty if all the kernels are Graft's.
    plan_t(context_t &&context, kernel_list_t kernels, std::string why_foreign = {});

    /// As in "copy,matmul".
    std::string kernel_names() const;

    sequence_kernel_t sequence;
    inplace_pairs_t inplace_pairs; ///< Those of the sequence's that programs are told of.
    std::vector<tensor_t> tensors; ///< As in `context_t`.
    std::string declined;          ///< Why some of its kernels are foreign, if they are.
    int shared_steps = 0;          ///< How many of its loops may take several workers.
    int most_workers = 1;
};

/// All that a plan depends on. A segment hashes its structure once, so a new shape costs only the
/// words of its ports.
struct plan_key_t {
    std::shared_ptr<const signature_t> structure;
    signature_t words;
    size_t hash = 0;

    bool operator==(const plan_key_t &other) const {
        return words == other.words &&
               (structure == other.structure || *structure == *other.structure);
    }
};

struct plan_key_hash_t {
    size_t operator()(const plan_key_t &key) const { return key.hash; }
};

using plan_cache_t = bounded_cache_t<plan_key_t, plan_t, plan_key_hash_t>;

/// The process's cache, which is never destroyed.
plan_cache_t &plan_cache();

} // namespace graft::core
