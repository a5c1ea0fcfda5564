// Guesses which packed tensor will be read next, so that a kernel's last tasks can prefetch the
// first block of the next kernel's weights. Otherwise each worker begins each layer by waiting for
// memory.
#pragma once

#include <cstddef>
#include <span>

namespace graft {

/// Notes that the calling thread's execute is about to read this packed tensor, and returns the one
/// that followed it the last time, or nothing. A model reads its weights in the same order on every
/// run, across partitions too. The result may have been freed since, so it is only for prefetching.
std::span<const std::byte> note_and_predict(std::span<const std::byte> packed);

} // namespace graft
