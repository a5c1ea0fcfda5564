#include "runtime/memory.hpp"

#include <bit>

#include "runtime/huge_pages.hpp"

namespace graft {
namespace {

/// From this size on, memory comes straight from the system. malloc would keep it once it is freed,
/// and a model that is gone would stay resident. Mapped pages are also untouched, so each lands on
/// the NUMA node of the worker that writes it first.
constexpr int64_t least_mapped_bytes = 128 << 10;

} // namespace

allocator_t::block_t allocator_t::allocate(int64_t size) const {
    if (size < least_mapped_bytes)
        return {static_cast<std::byte *>(::operator new(size, std::align_val_t{cache_line})), size};
    return {map_pages(size), size};
}

void allocator_t::free(const block_t &block) const {
    if (block.size < least_mapped_bytes)
        ::operator delete(block.data, std::align_val_t{cache_line});
    else
        unmap_pages(block.data, block.size);
}

scratch_pool_t::~scratch_pool_t() {
    for (const auto &slot : idle_)
        delete slot.load();
}

scratch_pool_t::lease_t scratch_pool_t::lease(int64_t size) {
    for (auto &slot : idle_) {
        if (slot.load(std::memory_order_relaxed) == nullptr) continue;
        std::unique_ptr<buffer_t> buffer(slot.exchange(nullptr, std::memory_order_acquire));
        if (!buffer) continue;
        idle_bytes_.fetch_sub(buffer->size(), std::memory_order_relaxed);
        if (buffer->size() >= size) return {buffer.release(), {this}};
        break;
    }
    // Sizes go up in steps, so that a shape that grows slowly seldom allocates.
    const auto step = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(size) / 8 + 1));
    return {new buffer_t(allocator_, round_up(size, step)), {this}};
}

void scratch_pool_t::give_back(buffer_t *buffer) {
    const int64_t size = buffer->size();
    const int64_t others = idle_bytes_.fetch_add(size, std::memory_order_relaxed);
    // One buffer stays whatever its size, or a large model would fault its pages in on every run.
    if (others == 0 || others + size <= max_idle_bytes) {
        for (auto &slot : idle_) {
            buffer_t *empty = nullptr;
            if (slot.compare_exchange_strong(empty, buffer, std::memory_order_release)) return;
        }
    }
    idle_bytes_.fetch_sub(size, std::memory_order_relaxed);
    delete buffer;
}

} // namespace graft
