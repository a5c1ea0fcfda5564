// Memory for scratch and packed constants, from the host's allocator or the system.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include "base/range.hpp"

namespace graft {

/// The first cache line boundary at or after the address.
inline std::byte *align_to_cache_line(void *address) {
    return static_cast<std::byte *>(address) + -reinterpret_cast<uintptr_t>(address) % cache_line;
}

/// A front end derives from this if its host has an allocator. As it stands, it asks the system.
/// Any thread may call it.
class allocator_t {
public:
    struct block_t {
        std::byte *data; ///< Aligned to a cache line.
        int64_t size;
        void *handle = nullptr; ///< Whatever else the allocator needs to free it.
    };

    virtual ~allocator_t() = default;

    /// Fails with `out_of_memory`.
    virtual block_t allocate(int64_t size) const;
    virtual void free(const block_t &block) const;
};

/// A block that keeps its allocator alive.
class buffer_t {
public:
    buffer_t(std::shared_ptr<const allocator_t> allocator, int64_t size)
        : allocator_(std::move(allocator)), block_(allocator_->allocate(size)) {}
    ~buffer_t() { allocator_->free(block_); }
    buffer_t(const buffer_t &) = delete;
    buffer_t &operator=(const buffer_t &) = delete;

    std::byte *data() const { return block_.data; }
    int64_t size() const { return block_.size; }

private:
    std::shared_ptr<const allocator_t> allocator_;
    allocator_t::block_t block_;
};

/// Scratch for calls that bring none. It keeps a few buffers for reuse, and takes no lock.
class scratch_pool_t {
    struct give_back_t {
        scratch_pool_t *pool;
        void operator()(buffer_t *buffer) const { pool->give_back(buffer); }
    };

public:
    /// Must not outlive the pool.
    using lease_t = std::unique_ptr<buffer_t, give_back_t>;

    explicit scratch_pool_t(
        std::shared_ptr<const allocator_t> allocator = std::make_shared<allocator_t>())
        : allocator_(std::move(allocator)) {}
    ~scratch_pool_t();
    scratch_pool_t(const scratch_pool_t &) = delete;
    scratch_pool_t &operator=(const scratch_pool_t &) = delete;

    const std::shared_ptr<const allocator_t> &allocator() const { return allocator_; }
    lease_t lease(int64_t size);

private:
    static constexpr size_t max_idle_buffers = 32;
    static constexpr int64_t max_idle_bytes = int64_t{1} << 30;

    void give_back(buffer_t *buffer);

    std::shared_ptr<const allocator_t> allocator_;
    /// Giving back releases and leasing acquires, so that one user's writes end before the next
    /// one's.
    std::array<std::atomic<buffer_t *>, max_idle_buffers> idle_{};
    std::atomic<int64_t> idle_bytes_ = 0; ///< An estimate, which orders nothing.
};

} // namespace graft
