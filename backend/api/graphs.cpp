// dnnl_graph_graph_* and dnnl_graph_add_op
#include <oneapi/dnnl/dnnl.h>

#include "backend/api/guard.hpp"
#include "backend/api/handles.hpp"
#include "backend/dump.hpp"

using namespace graft;

namespace {

dnnl_graph_graph &still_open(dnnl_graph_graph_t graph) {
    if (deref(graph, "graph").finalized) fail(dnnl_invalid_graph, "the graph is finalized");
    return *graph;
}

/// As with stock, any other number stands for `debug`.
policy_t policy_of(int number) {
    if (number == graft_partition_policy_largest) return policy_t::largest;
    return number == dnnl_graph_partition_policy_fusion ? policy_t::fusion : policy_t::debug;
}

} // namespace

dnnl_graph_graph::dnnl_graph_graph(dnnl_engine_kind_t engine_kind)
    : settings{.engine_kind = engine_kind} {
    dnnl_get_default_fpmath_mode(&settings.fpmath);
}

void dnnl_graph_graph::add(const op_t &op) {
    if (op_ids.contains(op.id)) return;
    ops.push_back(admit(op, settings.engine_kind));
    op_ids.insert(op.id);
}

void dnnl_graph_graph::finalize() {
    if (!finalized) finalized = graph_t::link(ops, settings);
}

void dnnl_graph_graph::filter(policy_t policy) {
    if (!finalized) fail(dnnl_invalid_graph, "the graph is not finalized");
    dump_graph(id, *finalized);
    partitions = make_partitions(*finalized, policy);
    report_to_exec(partitions);
}

dnnl_status_t dnnl_graph_graph_create(dnnl_graph_graph_t *graph, dnnl_engine_kind_t engine_kind) {
    return guarded([&] {
        dnnl_graph_graph_t &result = deref(graph, "graph");
        result = new dnnl_graph_graph(engine_kind);
    });
}

dnnl_status_t dnnl_graph_graph_create_with_fpmath_mode(dnnl_graph_graph_t *graph,
                                                       dnnl_engine_kind_t engine_kind,
                                                       dnnl_fpmath_mode_t mode) {
    const dnnl_status_t status = dnnl_graph_graph_create(graph, engine_kind);
    if (status == dnnl_success) (*graph)->settings.fpmath = mode;
    return status;
}

dnnl_status_t dnnl_graph_graph_destroy(dnnl_graph_graph_t graph) {
    delete graph;
    return dnnl_success;
}

dnnl_status_t dnnl_graph_graph_set_fpmath_mode(dnnl_graph_graph_t graph, dnnl_fpmath_mode_t mode,
                                               int apply_to_int) {
    return guarded([&] {
        graph_settings_t &settings = still_open(graph).settings;
        settings.fpmath = mode;
        settings.fpmath_applies_to_int = apply_to_int != 0;
    });
}

dnnl_status_t dnnl_graph_graph_get_fpmath_mode(dnnl_graph_graph_t graph, dnnl_fpmath_mode_t *mode,
                                               int *apply_to_int) {
    return guarded([&] {
        const graph_settings_t &settings = still_open(graph).settings;
        if (mode != nullptr) *mode = settings.fpmath;
        if (apply_to_int != nullptr) *apply_to_int = settings.fpmath_applies_to_int ? 1 : 0;
    });
}

dnnl_status_t dnnl_graph_add_op(dnnl_graph_graph_t graph, dnnl_graph_op_t op) {
    return guarded([&] {
        const op_t &added = deref(op, "op");
        still_open(graph).add(added);
    });
}

dnnl_status_t dnnl_graph_graph_finalize(dnnl_graph_graph_t graph) {
    return guarded([&] { deref(graph, "graph").finalize(); });
}

dnnl_status_t dnnl_graph_graph_is_finalized(dnnl_graph_graph_t graph, uint8_t *finalized) {
    return guarded(
        [&] { deref(finalized, "finalized") = deref(graph, "graph").finalized ? 1 : 0; });
}

dnnl_status_t dnnl_graph_graph_filter(dnnl_graph_graph_t graph,
                                      dnnl_graph_partition_policy_t policy) {
    return guarded([&] {
        if (graph == nullptr) fail(dnnl_invalid_graph, "graph is null");
        graph->filter(policy_of(policy));
    });
}

dnnl_status_t dnnl_graph_graph_get_partition_num(const_dnnl_graph_graph_t graph, size_t *num) {
    return guarded([&] {
        if (graph == nullptr) fail(dnnl_invalid_graph, "graph is null");
        deref(num, "num") = graph->partitions.size();
    });
}

dnnl_status_t dnnl_graph_graph_get_partitions(dnnl_graph_graph_t graph, size_t num,
                                              dnnl_graph_partition_t *partitions) {
    return guarded([&] {
        if (graph == nullptr || partitions == nullptr || num == 0 || !graph->finalized)
            fail(dnnl_invalid_graph, "it takes a filtered graph and room for its partitions");
        require(num >= graph->partitions.size(), "the graph has ", graph->partitions.size(),
                " partitions, not ", num);
        dump_partitioning(graph->id, *graph->finalized, graph->partitions);
        std::vector<std::unique_ptr<dnnl_graph_partition>> handles;
        handles.reserve(num);
        for (const auto &partition : graph->partitions)
            handles.push_back(
                std::make_unique<dnnl_graph_partition>(dnnl_graph_partition{partition}));
        handles.resize(num);
        for (auto &handle : handles)
            *partitions++ = handle.release();
    });
}
