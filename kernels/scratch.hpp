// A kernel's share of the scratch of an execute.
//
// Scratch has a private part for each worker, and then a shared part. Kernels use both in turn, and
// all put a worker's private part in the same place. So its lines stay in that worker's cache from
// one kernel to the next, and its pages on that worker's NUMA node.
#pragma once

#include <algorithm>
#include <cstddef>

#include "base/assert.hpp"
#include "base/range.hpp"

namespace graft {

/// All in multiples of a cache line.
struct scratch_size_t {
    int64_t shared_bytes = 0;
    int64_t private_bytes = 0; ///< Of one worker.
    int workers = 0;

    int64_t shared_offset() const { return private_bytes * workers; }
    int64_t bytes() const { return shared_offset() + shared_bytes; }

    /// Grows to serve the other too, at another time.
    void cover(const scratch_size_t &other) {
        shared_bytes = std::max(shared_bytes, other.shared_bytes);
        private_bytes = std::max(private_bytes, other.private_bytes);
        workers = std::max(workers, other.workers);
    }
};

struct scratch_t {
    std::byte *data = nullptr; ///< Aligned to a cache line.
    scratch_size_t size;
};

/// Equal slots in the shared part.
struct shared_scratch_t {
    int64_t offset = 0;
    int64_t slot_bytes = 0;
    int64_t slots = 0; ///< Zero if it was never reserved.

    template <class T = std::byte>
    T *in(const scratch_t &scratch, int64_t slot = 0) const {
        GRAFT_ASSERT(slot >= 0 && slot < slots);
        GRAFT_ASSERT(offset + slots * slot_bytes <= scratch.size.shared_bytes);
        GRAFT_ASSERT(is_aligned(scratch.data, cache_line));
        return reinterpret_cast<T *>(scratch.data + scratch.size.shared_offset() + offset +
                                     slot * slot_bytes);
    }
};

/// Some bytes in the private part of each worker.
struct private_scratch_t {
    int64_t offset = 0;
    int64_t bytes = 0;
    int workers = 0; ///< Zero if it was never reserved.

    template <class T = std::byte>
    T *in(const scratch_t &scratch, int worker) const {
        const scratch_size_t &size = scratch.size;
        GRAFT_ASSERT(worker >= 0 && worker < workers && workers <= size.workers);
        GRAFT_ASSERT(offset + bytes <= size.private_bytes);
        GRAFT_ASSERT(is_aligned(scratch.data, cache_line));
        std::byte *own = scratch.data + worker * size.private_bytes;
        return reinterpret_cast<T *>(own + offset);
    }
};

} // namespace graft
