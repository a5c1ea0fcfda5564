// A segment is a few ops that are compiled together: one fused subgraph with the views around it.
#pragma once

#include "backend/core/plan.hpp"
#include "backend/core/ports.hpp"
#include "base/failure.hpp"

namespace graft::core {

struct plan_options_t {
    machine_t machine;
    bool caches_constants = false;
    bool is_verbose = false;
    std::span<const int64_t> sizes; ///< For the ops' open sizes.
};

/// All shapes are fine, but Graft has no kernel for one of the ops.
class op_declined_t : public declined_t {
public:
    explicit op_declined_t(const std::string &cause) : declined_t(dnnl_unimplemented, cause) {}
};

class segment_t {
public:
    /// Appends kernels of the host's own for an op that no pattern takes.
    using foreign_lowering_t = function_ref_t<void(const context_t &, int node, kernel_list_t &)>;

    explicit segment_t(graph_t graph);

    const graph_t &graph() const { return graph_; }

    /// From the plan cache, or made now. Throws `declined_t` if Graft cannot run these ports.
    std::shared_ptr<const plan_t> plan(const ports_t &ports, const plan_options_t &options) const;
    /// For after `op_declined_t`. Each tensor is then dense, and in a buffer of its own.
    std::shared_ptr<const plan_t> plan_with(const ports_t &ports, const plan_options_t &options,
                                            foreign_lowering_t lower_foreign) const;

    /// Prints the line of GRAFT_VERBOSE for a compile.
    void log_plan(const plan_t &plan, const ports_t &ports, const plan_options_t &options,
                  bool was_cached) const;

private:
    plan_key_t key_for(const ports_t &ports, const plan_options_t &options) const;
    std::shared_ptr<const plan_t> make_plan(const ports_t &ports, const plan_options_t &options,
                                            const foreign_lowering_t *lower_foreign) const;

    graph_t graph_;
    std::vector<size_t> open_sizes_; ///< Those of the sizes that its ops take, in their order.
    std::shared_ptr<const signature_t> structure_;
    size_t structure_hash_;
};

} // namespace graft::core
