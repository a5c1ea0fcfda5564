// Index ranges, and the arithmetic of cutting them into blocks.
#pragma once

#include <algorithm>
#include <cstdint>

namespace graft {

inline constexpr int64_t cache_line = 64;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
    return (value + divisor - 1) / divisor;
}

constexpr int64_t round_up(int64_t value, int64_t multiple) {
    return ceil_div(value, multiple) * multiple;
}

/// The block size, a multiple of `unit`, that cuts `total` into the fewest and most even blocks of
/// about `limit` at most.
constexpr int64_t even_block(int64_t total, int64_t limit, int64_t unit = 1) {
    return round_up(ceil_div(total, ceil_div(total, std::max(limit, unit))), unit);
}

struct range_t {
    int64_t begin = 0;
    int64_t size = 0;

    constexpr int64_t end() const { return begin + size; }

    /// Block number `index` of [0, total). The last one may be short.
    static constexpr range_t block(int64_t index, int64_t block_size, int64_t total) {
        return {index * block_size, std::min(block_size, total - index * block_size)};
    }
};

} // namespace graft
