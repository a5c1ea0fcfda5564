// dnnl_graph_compiled_partition_*, and the other functions that take one
#include "backend/api/guard.hpp"
#include "backend/api/handles.hpp"
#include "backend/stock/stock_backend.hpp"

using namespace graft;

namespace {

const executable_t &unwrap(const_dnnl_graph_compiled_partition_t handle) {
    const auto &executable = deref(handle, "compiled_partition").executable;
    require(executable != nullptr, "the partition has not been compiled");
    return *executable;
}

void check_stream(const dnnl_graph_compiled_partition &compiled, dnnl_stream_t stream) {
    require(stream != nullptr, "stream is null");
    dnnl_engine_t engine = nullptr;
    dnnl_engine_kind_t engine_kind = dnnl_any_engine;
    dnnl_stream_get_engine(stream, &engine);
    dnnl_engine_get_kind(engine, &engine_kind);
    require(engine_kind == compiled.engine_kind, "the stream is for another kind of engine");
}

} // namespace

dnnl_status_t
dnnl_graph_compiled_partition_create(dnnl_graph_compiled_partition_t *compiled_partition,
                                     dnnl_graph_partition_t partition) {
    return guarded([&] {
        dnnl_graph_compiled_partition_t &result = deref(compiled_partition, "compiled_partition");
        require(partition != nullptr, "partition is null");
        result = new dnnl_graph_compiled_partition;
    });
}

dnnl_status_t
dnnl_graph_compiled_partition_destroy(dnnl_graph_compiled_partition_t compiled_partition) {
    delete compiled_partition;
    return dnnl_success;
}

dnnl_status_t dnnl_graph_compiled_partition_execute_v2(
    const_dnnl_graph_compiled_partition_t compiled_partition, dnnl_stream_t stream,
    size_t num_inputs, const_dnnl_graph_tensor_t *inputs, size_t num_outputs,
    const_dnnl_graph_tensor_t *outputs, const_dnnl_graph_tensor_t scratchpad) {
    return guarded([&] {
        const executable_t &executable = unwrap(compiled_partition);
        check_stream(*compiled_partition, stream);
        const auto &owner = compiled_partition->owner;
        require(owner == nullptr || !owner->handed.any(),
                "stock runs this compiled partition, and constants have been handed over since it ",
                "was compiled; compile it again");
        executable.execute({stream, array_of(inputs, num_inputs, "inputs"),
                            array_of(outputs, num_outputs, "outputs"), scratchpad});
    });
}

dnnl_status_t
dnnl_graph_compiled_partition_execute(const_dnnl_graph_compiled_partition_t compiled_partition,
                                      dnnl_stream_t stream, size_t num_inputs,
                                      const_dnnl_graph_tensor_t *inputs, size_t num_outputs,
                                      const_dnnl_graph_tensor_t *outputs) {
    return dnnl_graph_compiled_partition_execute_v2(compiled_partition, stream, num_inputs, inputs,
                                                    num_outputs, outputs, nullptr);
}

dnnl_status_t dnnl_graph_compiled_partition_query_logical_tensor(
    const_dnnl_graph_compiled_partition_t compiled_partition, size_t tid,
    dnnl_graph_logical_tensor_t *lt) {
    return guarded([&] { deref(lt, "lt") = unwrap(compiled_partition).query(tid); });
}

dnnl_status_t dnnl_graph_compiled_partition_get_inplace_ports(
    const_dnnl_graph_compiled_partition_t compiled_partition, size_t *num_inplace_pairs,
    const dnnl_graph_inplace_pair_t **inplace_pairs) {
    return guarded([&] {
        const auto pairs = unwrap(compiled_partition).inplace_pairs();
        deref(num_inplace_pairs, "num_inplace_pairs") = pairs.size();
        deref(inplace_pairs, "inplace_pairs") = pairs.data();
    });
}

dnnl_status_t dnnl_graph_compiled_partition_get_scratchpad_logical_tensor(
    const_dnnl_graph_compiled_partition_t compiled_partition, dnnl_graph_logical_tensor_t *lt) {
    return guarded(
        [&] { deref(lt, "lt") = byte_vector(unwrap(compiled_partition).scratchpad_bytes()); });
}

dnnl_status_t graft_hand_over_constants(const_dnnl_graph_compiled_partition_t compiled_partition,
                                        dnnl_stream_t stream, size_t count,
                                        const_dnnl_graph_tensor_t *constants) {
    return guarded([&] {
        const executable_t &executable = unwrap(compiled_partition);
        check_stream(*compiled_partition, stream);
        if (!executable.takes_handovers())
            fail(dnnl_unimplemented,
                 "stock runs this partition, and goes on reading its constants");
        if (count == 0) return;

        std::vector<core::handover_t> handovers;
        for (const_dnnl_graph_tensor_t tensor : array_of(constants, count, "constants")) {
            require(tensor != nullptr, "constants holds a null pointer");
            logical_tensor_t description;
            void *data = nullptr;
            dnnl_graph_tensor_get_logical_tensor(tensor, &description);
            dnnl_graph_tensor_get_data_handle(tensor, &data);
            handovers.push_back({description.id, data});
        }
        executable.hand_over(stream, handovers);
    });
}

// The SYCL and OpenCL functions are stock's, with the handle unwrapped. Their headers need those
// runtimes, so they are declared here, with events as plain pointers.

namespace {

using tensors_t = const_dnnl_graph_tensor_t *;

/// `rest` is what follows the scratchpad. Where stock has a second version of the function, its
/// first one must not be called: it calls the second by name, which is Graft's.
template <class... Rest>
dnnl_status_t execute_interop(const char *name, const_dnnl_graph_compiled_partition_t handle,
                              dnnl_stream_t stream, size_t num_inputs, tensors_t inputs,
                              size_t num_outputs, tensors_t outputs,
                              const_dnnl_graph_tensor_t scratchpad, Rest... rest) {
    return guarded([&] {
        const auto *stock =
            handle ? dynamic_cast<const stock_executable_t *>(handle->executable.get()) : nullptr;
        if (handle != nullptr && stock == nullptr)
            fail(dnnl_unimplemented, "only stock's partitions run through ", name);
        const auto call = [&](void *symbol, auto... last) {
            using function_t =
                dnnl_status_t (*)(const_dnnl_graph_compiled_partition_t, dnnl_stream_t, size_t,
                                  tensors_t, size_t, tensors_t, decltype(last)...);
            call_stock(name, reinterpret_cast<function_t>(symbol),
                       stock ? stock->handle() : nullptr, stream, num_inputs, inputs, num_outputs,
                       outputs, last...);
        };
        const std::string symbol = text("dnnl_graph_", name, "_compiled_partition_execute");
        if (void *second = libdnnl_symbol((symbol + "_v2").c_str()))
            call(second, scratchpad, rest...);
        else
            call(libdnnl_symbol(symbol.c_str()), rest...);
    });
}

} // namespace

extern "C" {
#pragma GCC visibility push(default)

dnnl_status_t dnnl_graph_sycl_interop_compiled_partition_execute_v2(
    const_dnnl_graph_compiled_partition_t handle, dnnl_stream_t stream, size_t num_inputs,
    tensors_t inputs, size_t num_outputs, tensors_t outputs, const_dnnl_graph_tensor_t scratchpad,
    const void *deps, void *event) {
    return execute_interop("sycl_interop", handle, stream, num_inputs, inputs, num_outputs, outputs,
                           scratchpad, deps, event);
}

dnnl_status_t dnnl_graph_sycl_interop_compiled_partition_execute(
    const_dnnl_graph_compiled_partition_t handle, dnnl_stream_t stream, size_t num_inputs,
    tensors_t inputs, size_t num_outputs, tensors_t outputs, const void *deps, void *event) {
    return execute_interop("sycl_interop", handle, stream, num_inputs, inputs, num_outputs, outputs,
                           nullptr, deps, event);
}

dnnl_status_t dnnl_graph_ocl_interop_compiled_partition_execute_v2(
    const_dnnl_graph_compiled_partition_t handle, dnnl_stream_t stream, size_t num_inputs,
    tensors_t inputs, size_t num_outputs, tensors_t outputs, const_dnnl_graph_tensor_t scratchpad,
    const void *deps, int num_deps, void *event) {
    return execute_interop("ocl_interop", handle, stream, num_inputs, inputs, num_outputs, outputs,
                           scratchpad, deps, num_deps, event);
}

dnnl_status_t dnnl_graph_ocl_interop_compiled_partition_execute(
    const_dnnl_graph_compiled_partition_t handle, dnnl_stream_t stream, size_t num_inputs,
    tensors_t inputs, size_t num_outputs, tensors_t outputs, const void *deps, int num_deps,
    void *event) {
    return execute_interop("ocl_interop", handle, stream, num_inputs, inputs, num_outputs, outputs,
                           nullptr, deps, num_deps, event);
}

#pragma GCC visibility pop
}
