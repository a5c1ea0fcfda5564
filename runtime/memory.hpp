// Memory from the allocator of the user's engine if it has one, and Graft's own otherwise.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>

#include <oneapi/dnnl/dnnl_graph_types.h>

#include "base/range.hpp"

namespace graft {

/// The first cache line boundary at or after the address.
inline std::byte *align_to_cache_line(void *address) {
    return static_cast<std::byte *>(address) + -reinterpret_cast<uintptr_t>(address) % cache_line;
}

/// Keeps an engine alive after the user has destroyed their handle to it.
using engine_ref_t = std::shared_ptr<dnnl_engine>;
engine_ref_t retain(dnnl_engine_t engine);

/// No public call tells whether an engine has the user's allocator, so Graft notes it at creation.
void note_user_allocator(dnnl_engine_t engine);

/// Aligned to a cache line.
class buffer_t {
public:
    /// Fails with `out_of_memory`.
    buffer_t(engine_ref_t engine, int64_t size);
    ~buffer_t();
    buffer_t(const buffer_t &) = delete;
    buffer_t &operator=(const buffer_t &) = delete;

    std::byte *data() const { return data_; }
    int64_t size() const { return size_; }

private:
    engine_ref_t engine_;
    dnnl_graph_tensor_t tensor_ = nullptr; ///< Owns the memory, if that is the user's.
    std::byte *data_ = nullptr;
    int64_t size_;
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

    /// The engine's pool, which lives as long as anybody holds it.
    static std::shared_ptr<scratch_pool_t> of(dnnl_engine_t engine);

    explicit scratch_pool_t(dnnl_engine_t engine) : engine_(retain(engine)) {}
    ~scratch_pool_t();
    scratch_pool_t(const scratch_pool_t &) = delete;
    scratch_pool_t &operator=(const scratch_pool_t &) = delete;

    const engine_ref_t &engine() const { return engine_; }
    lease_t lease(int64_t size);

private:
    static constexpr size_t max_idle_buffers = 32;
    static constexpr int64_t max_idle_bytes = int64_t{1} << 30;

    void give_back(buffer_t *buffer);

    engine_ref_t engine_;
    std::array<std::atomic<buffer_t *>, max_idle_buffers> idle_{};
    std::atomic<int64_t> idle_bytes_ = 0;
};

} // namespace graft
