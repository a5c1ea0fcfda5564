// Memory straight from the system, in huge pages where it grants them.
#pragma once

#include <cstddef>
#include <cstdint>

namespace graft {

/// Fresh pages, which `unmap_pages` gives back at once. Fails with `out_of_memory`.
std::byte *map_pages(int64_t bytes);
void unmap_pages(std::byte *first, int64_t bytes);

} // namespace graft
