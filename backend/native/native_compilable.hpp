// Compiles a partition to Graft's own kernels.
#pragma once

#include "backend/backend.hpp"
#include "backend/native/plan_cache.hpp"
#include "backend/native/ports.hpp"

namespace graft {

class native_compilable_t final : public compilable_t {
public:
    /// With `has_stock`, stock is asked for whatever Graft declines.
    native_compilable_t(graph_t graph, bool has_stock);

    std::shared_ptr<const executable_t> compile(const compile_request_t &request) const override;

private:
    signature_t key_for(const ports_t &ports, int threads) const;
    std::shared_ptr<const plan_t> plan_for(const ports_t &ports, const compile_request_t &request,
                                           int threads, bool caches_constants) const;
    std::shared_ptr<const plan_t> plan_on_stock(const ports_t &ports,
                                                const compile_request_t &request,
                                                const declined_t &declined) const;

    graph_t graph_;
    signature_t signature_;
    bool has_stock_;
};

} // namespace graft
