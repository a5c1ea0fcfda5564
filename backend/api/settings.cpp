// Cache and dump settings, and the functions of graft.h that take no partition
#include "backend/api/guard.hpp"
#include "backend/cache_control.hpp"
#include "backend/dump.hpp"
#include "backend/stock/stock_api.hpp"
#include "graft/graft.h"

using namespace graft;

dnnl_status_t dnnl_graph_set_compiled_partition_cache_capacity(int capacity) {
    return guarded([&] {
        require(capacity >= 0, "the capacity is negative");
        set_compiled_cache_capacity(capacity);
    });
}

dnnl_status_t dnnl_graph_get_compiled_partition_cache_capacity(int *capacity) {
    return guarded([&] { deref(capacity, "capacity") = compiled_cache_capacity(); });
}

dnnl_status_t dnnl_graph_set_constant_tensor_cache_capacity(dnnl_engine_kind_t eng_kind,
                                                            size_t size) {
    return guarded([&] { set_constant_cache_capacity(eng_kind, size); });
}

dnnl_status_t dnnl_graph_get_constant_tensor_cache_capacity(dnnl_engine_kind_t eng_kind,
                                                            size_t *size) {
    return guarded([&] {
        GRAFT_CALL_STOCK(get_constant_tensor_cache_capacity, eng_kind, &deref(size, "size"));
    });
}

dnnl_status_t dnnl_graph_set_constant_tensor_cache(int flag) {
    return guarded([&] {
        require(flag >= 0, "the flag is negative");
        for (const dnnl_engine_kind_t kind : {dnnl_cpu, dnnl_gpu})
            set_constant_cache_capacity(kind, flag == 0 ? 0 : SIZE_MAX);
    });
}

dnnl_status_t dnnl_graph_get_constant_tensor_cache(int *flag) {
    return guarded([&] { GRAFT_CALL_STOCK(get_constant_tensor_cache, flag); });
}

dnnl_status_t dnnl_graph_set_dump_mode(dnnl_graph_dump_mode_t modes) {
    return guarded([&] { set_dump_mode(modes); });
}

dnnl_status_t graft_get_constant_cache_statistics(graft_constant_cache_statistics *result) {
    return guarded([&] {
        const auto [hits, fills, rejections, evictions, entries, bytes] =
            constant_cache_t::instance().statistics();
        deref(result, "result") = {hits, fills, rejections, evictions, entries, bytes};
    });
}

dnnl_status_t graft_invalidate_constants() {
    return guarded([] { flush_constant_caches(); });
}

dnnl_status_t graft_invalidate_constant(const_dnnl_graph_tensor_t tensor) {
    return guarded([&] {
        require(tensor != nullptr, "tensor is null");
        logical_tensor_t description;
        void *data = nullptr;
        dnnl_graph_tensor_get_logical_tensor(tensor, &description);
        dnnl_graph_tensor_get_data_handle(tensor, &data);
        size_t bytes = 0;
        require(dnnl_graph_logical_tensor_get_mem_size(&description, &bytes) == dnnl_success,
                "tensor ", description.id, " has an unknown size");
        require(data != nullptr || bytes == 0, "tensor ", description.id, " has no data");
        invalidate_constant({static_cast<const std::byte *>(data), bytes});
    });
}

const char *graft_last_error() {
    return last_error_text();
}
