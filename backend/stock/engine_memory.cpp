#include "backend/stock/engine_memory.hpp"

#include <map>
#include <mutex>

#include <oneapi/dnnl/dnnl.h>
#include <oneapi/dnnl/dnnl_graph.h>
#include <oneapi/tbb/concurrent_unordered_set.h>

#include "base/failure.hpp"

namespace graft {
namespace {

/// Nothing tells Graft when one is destroyed. A later engine at the same address is then taken for
/// the user's too, and its memory comes from oneDNN's default allocator, without huge pages.
tbb::concurrent_unordered_set<dnnl_engine_t> &engines_with_user_allocators() {
    static auto &engines = *new tbb::concurrent_unordered_set<dnnl_engine_t>;
    return engines;
}

/// The API cannot retain an engine, but a memory object holds a reference to its own.
dnnl_memory_t make_anchor(dnnl_engine_t engine) {
    dnnl_memory_desc_t one_byte = nullptr;
    dnnl_memory_t anchor = nullptr;
    const dnnl_dims_t dims = {1};
    dnnl_status_t status = dnnl_memory_desc_create_with_tag(&one_byte, 1, dims, dnnl_u8, dnnl_a);
    if (status == dnnl_success)
        status = dnnl_memory_create(&anchor, one_byte, engine, DNNL_MEMORY_NONE);
    dnnl_memory_desc_destroy(one_byte);
    if (status != dnnl_success) fail(status, "cannot hold on to the engine");
    return anchor;
}

class engine_allocator_t final : public allocator_t {
public:
    explicit engine_allocator_t(dnnl_engine_t engine)
        : engine_(engine), anchor_(make_anchor(engine)) {}
    ~engine_allocator_t() override { dnnl_memory_destroy(anchor_); }
    engine_allocator_t(const engine_allocator_t &) = delete;
    engine_allocator_t &operator=(const engine_allocator_t &) = delete;

    block_t allocate(int64_t size) const override {
        if (!engines_with_user_allocators().contains(engine_)) return allocator_t::allocate(size);

        // A tensor that owns its data is the only public way to the engine's allocator. The extra
        // line is for allocators that ignore the alignment they are asked for.
        const dnnl_dims_t dims = {size + cache_line};
        dnnl_graph_logical_tensor_t bytes;
        dnnl_graph_logical_tensor_init_with_dims(&bytes, 0, dnnl_u8, 1, dims,
                                                 dnnl_graph_layout_type_strided,
                                                 dnnl_graph_tensor_property_undef);
        dnnl_graph_tensor_t tensor = nullptr;
        if (dnnl_graph_tensor_create(&tensor, &bytes, engine_, DNNL_MEMORY_ALLOCATE) !=
            dnnl_success)
            fail(dnnl_out_of_memory, "the engine's allocator refused ", dims[0], " bytes");
        void *data = nullptr;
        dnnl_graph_tensor_get_data_handle(tensor, &data);
        return {align_to_cache_line(data), size, tensor};
    }

    void free(const block_t &block) const override {
        if (block.handle == nullptr)
            allocator_t::free(block);
        else
            dnnl_graph_tensor_destroy(static_cast<dnnl_graph_tensor_t>(block.handle));
    }

private:
    dnnl_engine_t engine_;
    dnnl_memory_t anchor_;
};

} // namespace

void note_user_allocator(dnnl_engine_t engine) {
    engines_with_user_allocators().insert(engine);
}

std::shared_ptr<scratch_pool_t> scratch_pool_of(dnnl_engine_t engine) {
    static std::mutex mutex;
    static auto &pools = *new std::map<dnnl_engine_t, std::weak_ptr<scratch_pool_t>>;
    const std::scoped_lock lock(mutex);
    if (auto pool = pools[engine].lock()) return pool;
    std::erase_if(pools, [](const auto &entry) { return entry.second.expired(); });
    auto pool = std::make_shared<scratch_pool_t>(std::make_shared<engine_allocator_t>(engine));
    pools[engine] = pool;
    return pool;
}

} // namespace graft
