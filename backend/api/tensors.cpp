// Tensors stay stock's. Graft only watches host scalars come and go.
#include "backend/api/guard.hpp"
#include "backend/host_scalars.hpp"
#include "backend/stock/stock_api.hpp"

using namespace graft;

dnnl_status_t dnnl_graph_tensor_create_scalar(dnnl_graph_tensor_t *tensor,
                                              const dnnl_graph_logical_tensor_t *logical_tensor,
                                              void *handle) {
    return guarded([&] {
        dnnl_graph_tensor_t &result = deref(tensor, "tensor");
        dnnl_graph_tensor_t created = nullptr;
        GRAFT_CALL_STOCK(tensor_create_scalar, &created, logical_tensor, handle);
        stock_handle_t<dnnl_graph_tensor> owner(created);
        if (handle != nullptr && handle != DNNL_MEMORY_ALLOCATE)
            remember_scalar(created, logical_tensor->data_type, handle);
        result = owner.release();
    });
}

dnnl_status_t dnnl_graph_tensor_destroy(dnnl_graph_tensor_t tensor) {
    return guarded([&] {
        // First, as another thread may get the address as soon as it is free.
        forget_scalar(tensor);
        GRAFT_CALL_STOCK(tensor_destroy, tensor);
    });
}
