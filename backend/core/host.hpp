// All that the core needs from the program that hosts it.
//
// - Threads are a `threads_t`, given to each execute.
// - Memory is an `allocator_t`, given to each compile inside a scratch pool.
// - Settings belong to the process, and are changed here.
#pragma once

#include <span>

#include "runtime/memory.hpp"
#include "runtime/threads.hpp"

namespace graft::core {

struct host_t {
    int cores = 1; ///< The most threads that an execute will have.
    /// Partitions that run in turn should share one, and so their scratch.
    std::shared_ptr<scratch_pool_t> memory;
};

/// It is zero at first, which turns the cache off. Setting it empties the cache.
void set_constant_cache_bytes(size_t bytes);
/// It is 1,024 at first.
void set_plan_cache_entries(size_t entries);

/// Forgets what was packed from constants that lie in this memory.
void invalidate_constants_in(std::span<const std::byte> memory);

} // namespace graft::core
