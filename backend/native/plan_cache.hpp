// The compiled-partition cache.
#pragma once

#include "base/bounded_cache.hpp"
#include "graph/signature.hpp"
#include "kernels/sequence.hpp"

namespace graft {

/// What compiling a partition yields. It knows no ids, no engine and no data, so equal partitions
/// of different graphs share it, and holding it keeps no packed weight alive.
struct plan_t {
    explicit plan_t(kernel_list_t steps) : kernel(std::move(steps)) {}

    /// As in "copy,matmul".
    std::string kernel_names() const;

    sequence_kernel_t kernel;
    inplace_pairs_t inplace_pairs; ///< Those of the kernel's that programs are told of.
    std::vector<tensor_t> tensors; ///< As in `context_t`.
    std::string declined;          ///< Why its kernels are stock's, if they are.
};

struct signature_hash_t {
    size_t operator()(const signature_t &signature) const;
};

using plan_cache_t = bounded_cache_t<signature_t, plan_t, signature_hash_t>;

/// The process's cache, which is never destroyed.
plan_cache_t &plan_cache();

} // namespace graft
