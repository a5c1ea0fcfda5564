// The functions of graft.h for C++. They throw dnnl::error, as oneDNN's wrappers do.
#pragma once

#include <string>
#include <vector>

#include <oneapi/dnnl/dnnl_graph.hpp>

#include "graft/graft.h"

namespace graft {

/// For dnnl::graph::graph::get_partitions.
inline constexpr auto largest_partitions =
    static_cast<dnnl::graph::partition::policy>(graft_partition_policy_largest);

/// One of Graft's extra ops, as dnnl::graph::op takes it.
constexpr dnnl::graph::op::kind op_kind(graft_op_kind kind) {
    return static_cast<dnnl::graph::op::kind>(kind);
}

constexpr dnnl::graph::op::attr op_attr(graft_op_attr attribute) {
    return static_cast<dnnl::graph::op::attr>(attribute);
}

inline graft_constant_cache_statistics constant_cache_statistics() {
    graft_constant_cache_statistics result{};
    dnnl::error::wrap_c_api(graft_get_constant_cache_statistics(&result),
                            "could not read the constant cache's statistics");
    return result;
}

inline void invalidate_constants() {
    dnnl::error::wrap_c_api(graft_invalidate_constants(), "could not invalidate the constants");
}

inline void invalidate_constant(const dnnl::graph::tensor &tensor) {
    dnnl::error::wrap_c_api(graft_invalidate_constant(tensor.get(true)),
                            "could not invalidate the constant");
}

inline void hand_over_constants(const dnnl::graph::compiled_partition &compiled,
                                const dnnl::stream &stream,
                                const std::vector<dnnl::graph::tensor> &constants) {
    std::vector<const_dnnl_graph_tensor_t> handles;
    handles.reserve(constants.size());
    for (const dnnl::graph::tensor &constant : constants)
        handles.push_back(constant.get(true));
    dnnl::error::wrap_c_api(graft_hand_over_constants(compiled.get(true), stream.get(true),
                                                      handles.size(), handles.data()),
                            "could not hand the constants over");
}

inline std::string last_error() {
    return graft_last_error();
}

} // namespace graft
