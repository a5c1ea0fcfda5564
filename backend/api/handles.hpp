// What the API's opaque handles are in Graft.
#pragma once

#include <optional>
#include <unordered_set>

#include "backend/partitioner.hpp"

struct dnnl_graph_op : graft::op_t {};

struct dnnl_graph_graph {
    size_t id = graft::next_object_id();
    graft::graph_settings_t settings;
    std::vector<std::shared_ptr<const graft::op_t>> ops;
    std::unordered_set<size_t> op_ids;
    std::optional<graft::graph_t> finalized;
    std::vector<std::shared_ptr<const graft::partition_t>> partitions;

    /// With the process's default fpmath mode.
    explicit dnnl_graph_graph(dnnl_engine_kind_t engine_kind);

    void add(const graft::op_t &op);
    void finalize();
    void filter(graft::policy_t policy);
};

struct dnnl_graph_partition {
    std::shared_ptr<const graft::partition_t> partition;
    /// Shared with its compiled partitions.
    std::shared_ptr<graft::core::owner_t> owner = std::make_shared<graft::core::owner_t>();
};

struct dnnl_graph_compiled_partition {
    std::shared_ptr<const graft::executable_t> executable; ///< Null until it is compiled.
    dnnl_engine_kind_t engine_kind = dnnl_any_engine;
    /// Its partition handle's, if the executable knows nothing of handovers.
    std::shared_ptr<const graft::core::owner_t> owner;
};
