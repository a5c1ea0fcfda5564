// The machine that a plan is made for.
#pragma once

#include <algorithm>
#include <cstdint>

namespace graft {

/// Block sizes and the cutting of loops follow from this, so it is part of a plan's key.
struct machine_t {
    int cores = 1;                  ///< The threads that an execute may use.
    int64_t l1_bytes = 32 * 1024;   ///< The data cache of one core.
    int64_t l2_bytes = 1024 * 1024; ///< Likewise.

    /// This CPU's caches, with the given number of cores.
    static machine_t with_cores(int cores);

    int64_t l1_floats() const { return l1_bytes / int64_t{sizeof(float)}; }

    /// The size of a block that a kernel keeps in L2, beside the next one that is arriving. That is
    /// a quarter of L2, or up to half of a small one, where short blocks cost more than misses do.
    int64_t l2_block_floats() const {
        constexpr int64_t ample_bytes = 256 * 1024;
        return std::clamp(ample_bytes, l2_bytes / 4, l2_bytes / 2) / int64_t{sizeof(float)};
    }
};

} // namespace graft
