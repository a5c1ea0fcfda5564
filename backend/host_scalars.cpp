#include "backend/host_scalars.hpp"

#include <cstring>

#include <oneapi/tbb/concurrent_hash_map.h>

#include "graph/tensor.hpp"

namespace graft {
namespace {

using scalars_t = tbb::concurrent_hash_map<const_dnnl_graph_tensor_t, scalar_bytes_t>;

scalars_t &scalars() {
    static auto &instance = *new scalars_t;
    return instance;
}

} // namespace

void remember_scalar(const_dnnl_graph_tensor_t tensor, dnnl_data_type_t type, const void *value) {
    scalars_t::accessor entry;
    scalars().insert(entry, tensor);
    std::memcpy(entry->second.data(), value, bytes_of(type, 1));
}

void forget_scalar(const_dnnl_graph_tensor_t tensor) {
    if (!scalars().empty()) scalars().erase(tensor);
}

bool recall_scalar(const_dnnl_graph_tensor_t tensor, scalar_bytes_t &value) {
    scalars_t::const_accessor entry;
    if (!scalars().find(entry, tensor)) return false;
    value = entry->second;
    return true;
}

} // namespace graft
