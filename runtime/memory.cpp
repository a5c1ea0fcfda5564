#include "runtime/memory.hpp"

#include <bit>
#include <map>
#include <mutex>

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_graph.h>
#include <sys/mman.h>

#include "base/failure.hpp"
#include "base/range.hpp"

namespace graft {
namespace {

/// Advises the system about the whole pages of a large buffer. It may well ignore that.
void advise(std::byte *data, int64_t size, size_t page, int advice) {
    void *first = data;
    auto space = static_cast<size_t>(size);
    if (std::align(page, page, first, space) != nullptr)
        madvise(first, space / page * page, advice);
}

} // namespace

engine_ref_t retain(dnnl_engine_t engine) {
    // The API cannot retain an engine, but a memory object holds a reference to its own.
    dnnl_memory_desc_t nothing = nullptr;
    dnnl_memory_t anchor = nullptr;
    const dnnl_dims_t dims = {1};
    dnnl_status_t status = dnnl_memory_desc_create_with_tag(&nothing, 1, dims, dnnl_u8, dnnl_a);
    if (status == dnnl_success)
        status = dnnl_memory_create(&anchor, nothing, engine, DNNL_MEMORY_NONE);
    dnnl_memory_desc_destroy(nothing);
    if (status != dnnl_success) fail(status, "cannot hold on to the engine");
    return {engine, [anchor](dnnl_engine_t) { dnnl_memory_destroy(anchor); }};
}

buffer_t::buffer_t(engine_ref_t engine, int64_t size) : engine_(std::move(engine)), size_(size) {
    // A tensor that owns its data is the only public way to the engine's allocator. The extra line
    // is for allocators that ignore the alignment they are asked for.
    const dnnl_dims_t dims = {size + cache_line};
    dnnl_graph_logical_tensor_t bytes;
    dnnl_graph_logical_tensor_init_with_dims(&bytes, 0, dnnl_u8, 1, dims,
                                             dnnl_graph_layout_type_strided,
                                             dnnl_graph_tensor_property_undef);
    if (dnnl_graph_tensor_create(&tensor_, &bytes, engine_.get(), DNNL_MEMORY_ALLOCATE) !=
        dnnl_success)
        fail(dnnl_out_of_memory, "the engine's allocator refused ", dims[0], " bytes");
    void *data = nullptr;
    dnnl_graph_tensor_get_data_handle(tensor_, &data);
    data_ = align_to_cache_line(data);
    // Streaming packed weights from huge pages is a quarter faster.
    advise(data_, size, 2 << 20, MADV_HUGEPAGE);
}

buffer_t::~buffer_t() {
    // malloc keeps what is freed, and a model that is gone would stay resident.
    advise(data_, size_, 64 << 10, MADV_DONTNEED);
    dnnl_graph_tensor_destroy(tensor_);
}

std::shared_ptr<scratch_pool_t> scratch_pool_t::of(dnnl_engine_t engine) {
    static std::mutex mutex;
    static auto &pools = *new std::map<dnnl_engine_t, std::weak_ptr<scratch_pool_t>>;
    const std::scoped_lock lock(mutex);
    if (auto pool = pools[engine].lock()) return pool;
    std::erase_if(pools, [](const auto &entry) { return entry.second.expired(); });
    auto pool = std::make_shared<scratch_pool_t>(engine);
    pools[engine] = pool;
    return pool;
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
    return {new buffer_t(engine_, round_up(size, step)), {this}};
}

void scratch_pool_t::give_back(buffer_t *buffer) {
    const int64_t size = buffer->size();
    if (idle_bytes_.fetch_add(size, std::memory_order_relaxed) + size <= max_idle_bytes) {
        for (auto &slot : idle_) {
            buffer_t *empty = nullptr;
            if (slot.compare_exchange_strong(empty, buffer, std::memory_order_release)) return;
        }
    }
    idle_bytes_.fetch_sub(size, std::memory_order_relaxed);
    delete buffer;
}

} // namespace graft
