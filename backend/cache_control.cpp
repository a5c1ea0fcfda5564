#include "backend/cache_control.hpp"

#include <mutex>
#include <set>

#include "backend/core/host.hpp"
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

/// The constants that stock may have packed since its cache was last emptied.
struct stock_constants_t {
    std::shared_mutex mutex;
    std::set<const void *> addresses;
};

stock_constants_t &stock_constants() {
    static auto &instance = *new stock_constants_t;
    return instance;
}

/// The caller holds the settings, so no execute of stock's is running.
void flush_stock_constant_cache() {
    // Setting stock's capacity empties its cache, even if the value is the same.
    for (const dnnl_engine_kind_t kind : {dnnl_cpu, dnnl_gpu})
        GRAFT_CALL_STOCK(set_constant_tensor_cache_capacity, kind, stock_constant_capacity(kind));
    const std::scoped_lock lock(stock_constants().mutex);
    stock_constants().addresses.clear();
}

bool stock_has_read(std::span<const std::byte> memory) {
    const std::shared_lock lock(stock_constants().mutex);
    const auto &addresses = stock_constants().addresses;
    return addresses.lower_bound(memory.data()) !=
           addresses.lower_bound(memory.data() + memory.size());
}

void copy_constant_capacity() {
    core::set_constant_cache_bytes(stock_constant_capacity(dnnl_cpu) << 20);
}

} // namespace

void adopt_cache_settings() {
    [[maybe_unused]] static const bool adopted = [] {
        copy_constant_capacity();
        core::set_plan_cache_entries(stock_compiled_capacity());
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
    core::set_plan_cache_entries(entries);
}

void flush_stock_compiled_cache() {
    const std::scoped_lock lock(compiled_capacity_mutex);
    const int entries = stock_compiled_capacity();
    GRAFT_CALL_STOCK(set_compiled_partition_cache_capacity, 0);
    GRAFT_CALL_STOCK(set_compiled_partition_cache_capacity, entries);
}

void flush_constant_caches() {
    const std::scoped_lock lock(settings_mutex());
    flush_stock_constant_cache();
    constant_cache_t::instance().clear();
}

void invalidate_constant(std::span<const std::byte> memory) {
    core::invalidate_constants_in(memory);
    if (!stock_has_read(memory)) return;
    const std::scoped_lock lock(settings_mutex());
    flush_stock_constant_cache();
}

void note_stock_constant(const void *address) {
    stock_constants_t &constants = stock_constants();
    {
        const std::shared_lock lock(constants.mutex);
        if (constants.addresses.contains(address)) return;
    }
    const std::scoped_lock lock(constants.mutex);
    constants.addresses.insert(address);
}

std::shared_lock<tbb::rw_mutex> hold_cache_settings() {
    return std::shared_lock(settings_mutex());
}

} // namespace graft
