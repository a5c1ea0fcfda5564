#include "backend/stock/stock_api.hpp"

namespace graft {

void stock_deleter_t::operator()(dnnl_graph_op_t handle) const {
    GRAFT_STOCK(op_destroy)(handle);
}

void stock_deleter_t::operator()(dnnl_graph_graph_t handle) const {
    GRAFT_STOCK(graph_destroy)(handle);
}

void stock_deleter_t::operator()(dnnl_graph_partition_t handle) const {
    GRAFT_STOCK(partition_destroy)(handle);
}

void stock_deleter_t::operator()(dnnl_graph_compiled_partition_t handle) const {
    GRAFT_STOCK(compiled_partition_destroy)(handle);
}

void stock_deleter_t::operator()(dnnl_graph_tensor_t handle) const {
    GRAFT_STOCK(tensor_destroy)(handle);
}

} // namespace graft
