#include "runtime/memory.hpp"

#include <bit>
#include <map>
#include <mutex>

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_graph.h>
#include <oneapi/tbb/concurrent_unordered_set.h>
#include <sys/mman.h>

#include "base/failure.hpp"
#include "base/range.hpp"

namespace graft {
namespace {

/// From this size on, memory comes straight from the system. malloc would keep it once it is freed,
/// and a model that is gone would stay resident.
constexpr int64_t least_mapped_bytes = 128 << 10;

std::byte *allocate_own(int64_t size) {
    if (size < least_mapped_bytes)
        return static_cast<std::byte *>(::operator new(size, std::align_val_t{cache_line}));
    void *data = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) fail(dnnl_out_of_memory, "the system refused ", size, " bytes");
    // Streaming packed weights from huge pages is a quarter faster. The system may ignore this.
    madvise(data, size, MADV_HUGEPAGE);
    return static_cast<std::byte *>(data);
}

void free_own(std::byte *data, int64_t size) {
    if (size < least_mapped_bytes)
        ::operator delete(data, std::align_val_t{cache_line});
    else
        munmap(data, size);
}

/// Nothing tells Graft when one is destroyed. A later engine at the same address is then taken for
/// the user's too, and its memory comes from oneDNN's default allocator, without huge pages.
tbb::concurrent_unordered_set<dnnl_engine_t> &engines_with_user_allocators() {
    static auto &engines = *new tbb::concurrent_unordered_set<dnnl_engine_t>;
    return engines;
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

void note_user_allocator(dnnl_engine_t engine) {
    engines_with_user_allocators().insert(engine);
}

buffer_t::buffer_t(engine_ref_t engine, int64_t size) : engine_(std::move(engine)), size_(size) {
    if (!engines_with_user_allocators().contains(engine_.get())) {
        data_ = allocate_own(size);
        return;
    }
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
}

buffer_t::~buffer_t() {
    if (tensor_ != nullptr)
        dnnl_graph_tensor_destroy(tensor_);
    else
        free_own(data_, size_);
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
