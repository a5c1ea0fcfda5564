#include "backend/cache_control.hpp"

#include <mutex>

#include "backend/native/plan_cache.hpp"
#include "backend/stock/stock_api.hpp"
#include "constant_cache/constant_cache.hpp"

namespace graft {
namespace {

/// Unlike std::shared_mutex it lets a writer in while readers keep coming.
tbb::rw_mutex &settings_mutex() {
    static tbb::rw_mutex mutex;
    return mutex;
}

size_t stock_constant_capacity(dnnl_engine_kind_t engine_kind) {
    size_t mebibytes = 0;
    GRAFT_CALL_STOCK(get_constant_tensor_cache_capacity, engine_kind, &mebibytes);
    return mebibytes;
}

/// Stock's compiled cache can be emptied only by setting its capacity to zero for a moment.
std::mutex compiled_capacity_mutex;

int stock_compiled_capacity() {
    int entries = 0;
    GRAFT_CALL_STOCK(get_compiled_partition_cache_capacity, &entries);
    return entries;
}

void copy_constant_capacity() {
    constant_cache_t::instance().set_capacity(stock_constant_capacity(dnnl_cpu) << 20);
}

} // namespace

void adopt_cache_settings() {
    [[maybe_unused]] static const bool adopted = [] {
        copy_constant_capacity();
        plan_cache().set_capacity(stock_compiled_capacity());
        return true;
    }();
}

void set_constant_cache_capacity(dnnl_engine_kind_t engine_kind, size_t mebibytes) {
    adopt_cache_settings();
    const std::scoped_lock lock(settings_mutex());
    GRAFT_CALL_STOCK(set_constant_tensor_cache_capacity, engine_kind, mebibytes);
    if (engine_kind != dnnl_cpu) return;
    const bool was_on = constant_cache_t::instance().enabled();
    copy_constant_capacity();
    // Stock's compiled kernels depend on this switch, but its cache of them is not keyed by it.
    if (was_on != constant_cache_t::instance().enabled()) flush_stock_compiled_cache();
}

int compiled_cache_capacity() {
    const std::scoped_lock lock(compiled_capacity_mutex);
    return stock_compiled_capacity();
}

void set_compiled_cache_capacity(int entries) {
    adopt_cache_settings();
    const std::scoped_lock lock(compiled_capacity_mutex);
    GRAFT_CALL_STOCK(set_compiled_partition_cache_capacity, entries);
    plan_cache().set_capacity(entries);
}

void flush_stock_compiled_cache() {
    const std::scoped_lock lock(compiled_capacity_mutex);
    const int entries = stock_compiled_capacity();
    GRAFT_CALL_STOCK(set_compiled_partition_cache_capacity, 0);
    GRAFT_CALL_STOCK(set_compiled_partition_cache_capacity, entries);
}

void flush_constant_caches() {
    const std::scoped_lock lock(settings_mutex());
    // Setting stock's capacity empties its cache, even if the value is the same.
    for (const dnnl_engine_kind_t kind : {dnnl_cpu, dnnl_gpu})
        GRAFT_CALL_STOCK(set_constant_tensor_cache_capacity, kind, stock_constant_capacity(kind));
    constant_cache_t::instance().clear();
}

std::shared_lock<tbb::rw_mutex> hold_cache_settings() {
    return std::shared_lock(settings_mutex());
}

} // namespace graft
