// oneDNN's own graph functions. Called by name they would be Graft's.
#pragma once

#include <memory>

#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_graph.h>

#include "backend/stock/libdnnl.hpp"
#include "base/failure.hpp"
#include "graph/op.hpp"

/// oneDNN's `dnnl_graph_<name>`, looked up once. Null if this version lacks it.
#define GRAFT_STOCK(name)                                                                          \
    [] {                                                                                           \
        static const auto function = GRAFT_LIBDNNL(dnnl_graph_##name);                             \
        return function;                                                                           \
    }()

/// Calls it, and turns a bad status into a failure.
#define GRAFT_CALL_STOCK(name, ...) ::graft::call_stock(#name, GRAFT_STOCK(name), __VA_ARGS__)

namespace graft {

/// Stock let a C++ exception out of one of its C functions.
class stock_exception_t : public failure_t {
public:
    using failure_t::failure_t;
};

template <class Function, class... Arguments>
void call_stock(const char *name, Function function, Arguments... arguments) {
    if (function == nullptr) fail(dnnl_unimplemented, "this oneDNN has no dnnl_graph_", name);
    dnnl_status_t status = dnnl_success;
    try {
        status = function(arguments...);
    } catch (const dnnl::error &error) {
        throw stock_exception_t(error.status, text("oneDNN's ", name, " failed: ", error.what()));
    } catch (const std::bad_alloc &) {
        throw stock_exception_t(dnnl_out_of_memory, text("oneDNN's ", name, " ran out of memory"));
    } catch (const std::exception &error) {
        throw stock_exception_t(dnnl_runtime_error,
                                text("oneDNN's ", name, " threw: ", error.what()));
    }
    if (status != dnnl_success)
        fail(status, "oneDNN's ", name, " failed: ", dnnl_status2str(status));
}

/// Stock's handles have the same C types as Graft's, and must never meet Graft's functions.
struct stock_deleter_t {
    void operator()(dnnl_graph_op_t handle) const;
    void operator()(dnnl_graph_graph_t handle) const;
    void operator()(dnnl_graph_partition_t handle) const;
    void operator()(dnnl_graph_compiled_partition_t handle) const;
    void operator()(dnnl_graph_tensor_t handle) const;
};

template <class Object>
using stock_handle_t = std::unique_ptr<Object, stock_deleter_t>;

} // namespace graft
