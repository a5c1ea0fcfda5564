// dnnl_graph_partition_*
#include "backend/api/guard.hpp"
#include "backend/api/handles.hpp"
#include "backend/cache_control.hpp"
#include "backend/dump.hpp"

using namespace graft;

namespace {

const partition_t &unwrap(const_dnnl_graph_partition_t handle) {
    return *deref(handle, "partition").partition;
}

template <class T>
void copy_out(const std::vector<T> &items, T *result, size_t count) {
    const std::span<T> room = array_of(result, count, "the array");
    require(count == items.size(), "there are ", items.size(), " to get, not ", count);
    std::ranges::copy(items, room.begin());
}

std::span<const logical_tensor_t *> port_list(const logical_tensor_t **first, size_t count,
                                              const char *name) {
    require(count == 0 || first != nullptr, name, " is null");
    const std::span list(first, count);
    require(!contains(list, nullptr), name, " holds a null pointer");
    return list;
}

} // namespace

dnnl_status_t dnnl_graph_partition_create_with_op(dnnl_graph_partition_t *partition,
                                                  const_dnnl_graph_op_t op,
                                                  dnnl_engine_kind_t ekind) {
    return guarded([&] {
        dnnl_graph_partition_t &result = deref(partition, "partition");
        dnnl_graph_graph graph(ekind);
        graph.add(deref(op, "op"));
        graph.finalize();
        graph.filter(policy_t::fusion);
        result = new dnnl_graph_partition{graph.partitions.at(0)};
    });
}

dnnl_status_t dnnl_graph_partition_destroy(dnnl_graph_partition_t partition) {
    delete partition;
    return dnnl_success;
}

dnnl_status_t dnnl_graph_partition_get_id(const_dnnl_graph_partition_t partition, size_t *id) {
    return guarded([&] { deref(id, "id") = unwrap(partition).id; });
}

dnnl_status_t dnnl_graph_partition_is_supported(const_dnnl_graph_partition_t partition,
                                                uint8_t *is_supported) {
    return guarded(
        [&] { deref(is_supported, "is_supported") = unwrap(partition).compilable ? 1 : 0; });
}

dnnl_status_t dnnl_graph_partition_get_engine_kind(const_dnnl_graph_partition_t partition,
                                                   dnnl_engine_kind_t *kind) {
    return guarded([&] { deref(kind, "kind") = unwrap(partition).graph.settings.engine_kind; });
}

dnnl_status_t dnnl_graph_partition_get_op_num(const_dnnl_graph_partition_t partition, size_t *num) {
    return guarded([&] { deref(num, "num") = unwrap(partition).graph.nodes.size(); });
}

dnnl_status_t dnnl_graph_partition_get_ops(dnnl_graph_partition_t partition, size_t num,
                                           size_t *ids) {
    return guarded([&] {
        std::vector<size_t> own;
        for (const node_t &node : unwrap(partition).graph.nodes)
            own.push_back(node.op->id);
        copy_out(own, ids, num);
    });
}

dnnl_status_t dnnl_graph_partition_get_input_ports_num(const_dnnl_graph_partition_t partition,
                                                       size_t *num) {
    return guarded([&] { deref(num, "num") = unwrap(partition).graph.input_ports().size(); });
}

dnnl_status_t dnnl_graph_partition_get_input_ports(const_dnnl_graph_partition_t partition,
                                                   size_t num,
                                                   dnnl_graph_logical_tensor_t *inputs) {
    return guarded([&] { copy_out(unwrap(partition).graph.input_ports(), inputs, num); });
}

dnnl_status_t dnnl_graph_partition_get_output_ports_num(const_dnnl_graph_partition_t partition,
                                                        size_t *num) {
    return guarded([&] { deref(num, "num") = unwrap(partition).graph.output_ports().size(); });
}

dnnl_status_t dnnl_graph_partition_get_output_ports(const_dnnl_graph_partition_t partition,
                                                    size_t num,
                                                    dnnl_graph_logical_tensor_t *outputs) {
    return guarded([&] { copy_out(unwrap(partition).graph.output_ports(), outputs, num); });
}

dnnl_status_t
dnnl_graph_partition_compile(dnnl_graph_partition_t partition,
                             dnnl_graph_compiled_partition_t compiled_partition, size_t in_num,
                             const dnnl_graph_logical_tensor_t **inputs, size_t out_num,
                             const dnnl_graph_logical_tensor_t **outputs, dnnl_engine_t engine) {
    return guarded([&] {
        const partition_t &source = unwrap(partition);
        dnnl_graph_compiled_partition &result = deref(compiled_partition, "compiled_partition");
        require(engine != nullptr, "engine is null");
        require(source.compilable != nullptr, "no backend supports ", *source.graph.nodes[0].op);
        dnnl_engine_kind_t engine_kind = dnnl_any_engine;
        dnnl_engine_get_kind(engine, &engine_kind);
        require(engine_kind == source.graph.settings.engine_kind,
                "the engine is of another kind than the graph");

        adopt_cache_settings();
        const core::port_lists_t lists{port_list(inputs, in_num, "inputs"),
                                       port_list(outputs, out_num, "outputs")};
        auto executable = source.compilable->compile({lists, engine, partition->owner});
        dump_compiled(source, *executable);
        const bool takes_handovers = executable->takes_handovers();
        result = {std::move(executable), engine_kind, takes_handovers ? nullptr : partition->owner};
    });
}

/// oneDNN exports this C++ function, which no header declares. Its version would take Graft's
/// handle for its own. Zero is its `partition_kind_t::undef`.
[[gnu::visibility("default")]] dnnl_status_t
get_partition_kind(const_dnnl_graph_partition_t partition,
                   int *kind) asm("_Z29dnnl_graph_partition_get_kindPK20dnnl_graph_"
                                  "partitionPN4dnnl4impl5graph16partition_kind_tE");

dnnl_status_t get_partition_kind(const_dnnl_graph_partition_t partition, int *kind) {
    return guarded([&] {
        unwrap(partition);
        deref(kind, "kind") = 0;
    });
}
