#include "backend/partitioner.hpp"

#include <atomic>

#include "backend/stock/known_faults.hpp"
#include "backend/stock/stock_backend.hpp"
#include "graph/names.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

/// A backend that is faster on dense tensors, and a substitute that takes over on others, and
/// wherever the first one would go wrong or fails to compile.
class with_substitute_t final : public compilable_t {
public:
    with_substitute_t(graph_t graph, std::shared_ptr<const compilable_t> first,
                      std::shared_ptr<const compilable_t> substitute)
        : graph_(std::move(graph)), first_(std::move(first)), substitute_(std::move(substitute)) {}

    std::shared_ptr<const executable_t> compile(const compile_request_t &request) const override {
        // The substitute goes first, since it names the cause of a mistake, and survives any.
        auto executable = substitute_->compile(request);
        // Only the substitute can have taken constants over.
        if (request.owner->handed.any()) return executable;
        if (const refusal_t fault = known_fault_of_stock(graph_, request)) {
            log("Graft steps in, as ", fault);
            return executable;
        }
        try {
            return first_->compile(request);
        } catch (const failure_t &failure) {
            log("Graft steps in, as ", failure.what());
            return executable;
        }
    }

private:
    graph_t graph_;
    std::shared_ptr<const compilable_t> first_, substitute_;
};

std::vector<indices_t> nodes_of(const std::vector<stock_unit_t> &units) {
    std::vector<indices_t> groups;
    groups.reserve(units.size());
    for (const stock_unit_t &unit : units)
        groups.push_back(unit.nodes);
    return groups;
}

void log_partition(const partition_t &partition) {
    std::string line = text("partition ", partition.id, " backend=", partition.backend, " ops=");
    for (const char *separator = ""; const node_t &node : partition.graph.nodes)
        line += text(std::exchange(separator, ","), name_of(node.kind()), ':', node.op->id);
    print_line(text(line, partition.patterns.empty() ? "" : " patterns=", partition.patterns,
                    partition.compilable ? "" : " unsupported"));
}

} // namespace

size_t next_object_id() {
    static std::atomic<size_t> next = 100000;
    return next++;
}

std::vector<std::shared_ptr<const partition_t>> make_partitions(const graph_t &graph, bool fuse,
                                                                const cpu_t &cpu) {
    adopt_isa_limit();
    auto backends = selected_backends();
    if (graph.settings.engine_kind != dnnl_cpu || !cpu.has_plain_memory)
        backends = {make_stock_backend()};
    const bool has_stock = std::ranges::count(backends, "stock", &backend_t::name) > 0;
    partitioner_t partitioner(graph, cpu, fuse, has_stock);
    for (const auto &backend : backends)
        backend->claim(partitioner);
    return partitioner.finish();
}

partitioner_t::partitioner_t(const graph_t &graph, const cpu_t &cpu, bool fuse, bool has_stock)
    : graph_(graph), cpu_(cpu), fuse_(fuse), has_stock_(has_stock),
      units_(filter_with_stock(graph, fuse)), unit_of_(graph.nodes.size()),
      groups_(graph, nodes_of(units_)), claims_(units_.size()), reasons_(graph.nodes.size()),
      substitutes_(units_.size()) {
    for (int node = 0; node < graph.node_count(); ++node)
        unit_of_[node] = groups_.group_of(node);
}

std::vector<int> partitioner_t::free_groups() const {
    std::vector<int> groups = groups_.in_order();
    std::erase_if(groups, [&](int group) { return claims_[group].compilable != nullptr; });
    return groups;
}

void partitioner_t::take(int group, const backend_t &backend,
                         std::shared_ptr<const compilable_t> compilable, std::string patterns) {
    if (substitutes_[group]) {
        graph_t ops = graph_.subgraph(span_of(groups_.members(group)));
        compilable = std::make_shared<with_substitute_t>(std::move(ops), std::move(compilable),
                                                         substitutes_[group]);
    }
    claims_[group] = {backend.name(), std::move(compilable), std::move(patterns)};
}

std::vector<std::shared_ptr<const partition_t>> partitioner_t::finish() const {
    const bool is_verbose = verbose();
    std::vector<std::shared_ptr<const partition_t>> partitions;
    const auto add = [&](std::span<const int> nodes, const claim_t &claim) {
        partition_t partition{
            next_object_id(), graph_.subgraph(nodes), {nodes.begin(), nodes.end()},
            claim.backend,    claim.compilable,       claim.patterns};
        for (const int node : nodes)
            partition.reasons.push_back(reasons_[node]);
        if (is_verbose) log_partition(partition);
        partitions.push_back(std::make_shared<partition_t>(std::move(partition)));
    };
    for (const int group : groups_.in_order()) {
        indices_t nodes = groups_.members(group);
        if (claims_[group].compilable) {
            add(span_of(nodes), claims_[group]);
            continue;
        }
        std::ranges::sort(nodes);
        for (const int &node : nodes)
            add({&node, 1}, {"none"});
    }
    return partitions;
}

} // namespace graft
