// Cache and dump settings, and the functions of graft.h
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

const char *graft_last_error() {
    return last_error_text();
}
