// oneDNN's cache settings, applied to stock's caches and Graft's together.
#pragma once

#include <cstddef>
#include <shared_mutex>
#include <span>

#include <oneapi/dnnl/dnnl_common_types.h>
#include <oneapi/tbb/rw_mutex.h>

namespace graft {

/// Gives Graft's caches the capacities that stock read from the environment. Only the first call
/// does anything.
void adopt_cache_settings();

void set_constant_cache_capacity(dnnl_engine_kind_t engine_kind, size_t mebibytes);
int compiled_cache_capacity();
void set_compiled_cache_capacity(int entries);
void flush_stock_compiled_cache();
void flush_constant_caches();
/// Forgets what was packed from this memory. If stock has read it, all of stock's cache goes.
void invalidate_constant(std::span<const std::byte> memory);
/// Stock is about to read a constant there with its cache on.
void note_stock_constant(const void *address);

/// Keeps the settings as they are. Stock does not survive a change during a compile or an execute.
std::shared_lock<tbb::rw_mutex> hold_cache_settings();

} // namespace graft
