// The edge between C and C++: no exception passes, and each failure leaves a message.
#pragma once

#include <span>

#include <oneapi/dnnl/dnnl_graph.h>

#include "backend/stock/libdnnl.hpp"
#include "base/failure.hpp"

namespace graft {

/// The status for the exception in flight. Notes its message for `last_error_text`.
dnnl_status_t status_of_exception(const char *function) noexcept;
const char *last_error_text() noexcept;

template <class Body>
dnnl_status_t guarded(const Body &body, const char *function = __builtin_FUNCTION()) noexcept {
    try {
        require_libdnnl();
        body();
        return dnnl_success;
    } catch (...) {
        return status_of_exception(function);
    }
}

/// What a pointer argument points to.
template <class T>
T &deref(T *pointer, const char *name) {
    require(pointer != nullptr, name, " is null");
    return *pointer;
}

/// An array argument. It may not be null even if it is empty.
template <class T>
std::span<T> array_of(T *first, size_t count, const char *name) {
    return {&deref(first, name), count};
}

} // namespace graft
