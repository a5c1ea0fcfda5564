// Not part of the API. Lays out buffers in one block of memory by their lifetimes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace graft::detail {

struct lifetime {
    int first = -1; ///< The first step that touches the buffer.
    int last = -1;
    int64_t bytes = 0;
    int64_t offset = 0;
};

/// Sets the offsets so that two buffers overlap only if no step needs both, and returns the size
/// of the block. The largest go first, each into the lowest gap that its contemporaries leave.
inline int64_t lay_out(std::vector<lifetime *> buffers) {
    std::stable_sort(buffers.begin(), buffers.end(),
                     [](const lifetime *a, const lifetime *b) { return a->bytes > b->bytes; });
    int64_t end = 0;
    for (auto next = buffers.begin(); next != buffers.end(); ++next) {
        // Those before it are in the order of their offsets.
        lifetime &buffer = **next;
        buffer.offset = 0;
        for (auto placed = buffers.begin(); placed != next; ++placed) {
            const lifetime &other = **placed;
            if (other.last < buffer.first || buffer.last < other.first) continue;
            if (buffer.offset + buffer.bytes <= other.offset) break;
            buffer.offset = std::max(buffer.offset, other.offset + other.bytes);
        }
        end = std::max(end, buffer.offset + buffer.bytes);
        const auto place = std::upper_bound(
            buffers.begin(), next, buffer.offset,
            [](int64_t offset, const lifetime *other) { return offset < other->offset; });
        std::rotate(place, next, next + 1);
    }
    return end;
}

} // namespace graft::detail
