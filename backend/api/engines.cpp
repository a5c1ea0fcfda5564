// Engines stay stock's. Graft only watches which of them get the user's allocator.
#include "backend/api/guard.hpp"
#include "backend/stock/engine_memory.hpp"
#include "backend/stock/stock_api.hpp"

using namespace graft;

dnnl_status_t dnnl_graph_make_engine_with_allocator(dnnl_engine_t *engine, dnnl_engine_kind_t kind,
                                                    size_t index,
                                                    const_dnnl_graph_allocator_t alloc) {
    return guarded([&] {
        dnnl_engine_t &result = deref(engine, "engine");
        require(alloc != nullptr, "the allocator is null");
        dnnl_engine_t created = nullptr;
        GRAFT_CALL_STOCK(make_engine_with_allocator, &created, kind, index, alloc);
        std::unique_ptr<dnnl_engine, decltype(&dnnl_engine_destroy)> owner(created,
                                                                           &dnnl_engine_destroy);
        note_user_allocator(created);
        result = owner.release();
    });
}
