#include "runtime/huge_pages.hpp"

#include <mutex>

#include <sys/mman.h>
#include <unistd.h>

#include "base/failure.hpp"
#include "base/range.hpp"

namespace graft {
namespace {

constexpr int64_t huge_page = 2 << 20;

/// Addresses that are mapped and not yet handed out. Most weights are smaller than a huge page, or
/// not much larger, so they get huge pages only by lying side by side.
struct reserve_t {
    std::mutex mutex;
    std::byte *next = nullptr;
    int64_t bytes = 0;
};

/// Begins on a huge page.
std::byte *map_aligned(int64_t bytes) {
    void *mapped = mmap(nullptr, bytes + huge_page, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapped == MAP_FAILED) fail(dnnl_out_of_memory, "the system refused ", bytes, " bytes");
    const auto skipped = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(mapped) % huge_page);
    std::byte *first = static_cast<std::byte *>(mapped) + skipped;
    if (skipped > 0) munmap(mapped, skipped);
    munmap(first + bytes, huge_page - skipped);
    return first;
}

/// A page lands on the node of the thread that writes it first. A huge page that several tensors
/// share would land there before their own readers have written them.
bool has_numa_nodes() {
    static const bool has_second = access("/sys/devices/system/node/node1", F_OK) == 0;
    return has_second;
}

std::byte *take_from_reserve(int64_t bytes) {
    static auto &reserve = *new reserve_t;
    const std::scoped_lock lock(reserve.mutex);
    if (bytes > reserve.bytes) {
        // Enough that little is lost at its end. Only what is written takes memory.
        const int64_t size = round_up(bytes, 16 * huge_page);
        std::byte *fresh = map_aligned(size);
        if (reserve.bytes > 0) munmap(reserve.next, reserve.bytes);
        reserve.next = fresh;
        reserve.bytes = size;
        madvise(fresh, size, MADV_HUGEPAGE);
    }
    std::byte *first = reserve.next;
    reserve.next += bytes;
    reserve.bytes -= bytes;
    return first;
}

} // namespace

std::byte *map_pages(int64_t bytes) {
    bytes = round_up(bytes, sysconf(_SC_PAGESIZE));
    const bool stands_alone = has_numa_nodes() || bytes >= 8 * huge_page;
    std::byte *first = stands_alone ? map_aligned(bytes) : take_from_reserve(bytes);
    // Streaming packed weights from huge pages is a quarter faster. The system may ignore this.
    madvise(first, bytes, MADV_HUGEPAGE);
    return first;
}

void unmap_pages(std::byte *first, int64_t bytes) {
    munmap(first, bytes);
}

} // namespace graft
