#include "backend/core/plan.hpp"

namespace graft::core {

plan_t::plan_t(context_t &&context, kernel_list_t kernels, std::string why_foreign)
    : sequence(std::move(kernels)), declined(std::move(why_foreign)) {
    sequence.compile(context);
    // oneDNN's own tests assert that a lone BatchNorm offers no pair.
    const bool is_lone_batch_norm =
        context.graph.node_count() == 1 && context.op(0).kind == kind_t::BatchNormInference;
    if (!is_lone_batch_norm) inplace_pairs = sequence.get_inplace_pairs();
    tensors = std::move(context.tensors);

    for (const auto &kernel : sequence.kernels()) {
        int if_packed = 0;
        int unless_packed = 0;
        for (const step_t &step : kernel->steps()) {
            const int workers = step.loop.split.busy_workers();
            most_workers = std::max(most_workers, workers);
            if (workers > 1 && step.runs(true)) ++if_packed;
            if (workers > 1 && step.runs(false)) ++unless_packed;
        }
        shared_steps += std::max(if_packed, unless_packed);
    }
}

std::string plan_t::kernel_names() const {
    std::string names;
    for (const auto &kernel : sequence.kernels())
        names.append(names.empty() ? "" : ",").append(kernel->name());
    return names.empty() ? "none" : names;
}

plan_cache_t &plan_cache() {
    constexpr size_t usual_entries = 1024;
    static auto &cache = *new plan_cache_t(usual_entries);
    return cache;
}

} // namespace graft::core
