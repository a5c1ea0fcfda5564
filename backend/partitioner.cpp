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
    const std::string patterns = partition.patterns();
    print_line(text(line, patterns.empty() ? "" : " patterns=", patterns,
                    partition.compilable ? "" : " unsupported"));
}

} // namespace

std::string partition_t::patterns() const {
    std::string all;
    for (const segment_t &segment : segments)
        all.append(all.empty() || segment.patterns.empty() ? "" : ",").append(segment.patterns);
    return all;
}

size_t next_object_id() {
    static std::atomic<size_t> next = 100000;
    return next++;
}

std::vector<std::shared_ptr<const partition_t>> make_partitions(const graph_t &graph,
                                                                policy_t policy, const cpu_t &cpu) {
    adopt_isa_limit();
    auto backends = selected_backends();
    if (graph.settings.engine_kind != dnnl_cpu || !cpu.has_plain_memory)
        backends = {make_stock_backend()};
    graph_t shared_out = graph;
    shared_out.settings.has_stock = std::ranges::count(backends, "stock", &backend_t::name) > 0;
    partitioner_t partitioner(shared_out, cpu, policy);
    for (const auto &backend : backends)
        backend->claim(partitioner);
    return partitioner.finish();
}

partitioner_t::partitioner_t(const graph_t &graph, const cpu_t &cpu, policy_t policy)
    : graph_(graph), cpu_(cpu), policy_(policy),
      units_(filter_with_stock(graph, policy != policy_t::debug)), unit_of_(graph.nodes.size()),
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

void partitioner_t::take(std::vector<taken_t> groups, const backend_t &backend,
                         std::shared_ptr<const compilable_t> compilable) {
    const int first = groups[0].group;
    if (substitutes_[first]) {
        graph_t ops = graph_.subgraph(span_of(groups_.members(first)));
        compilable = std::make_shared<with_substitute_t>(std::move(ops), std::move(compilable),
                                                         substitutes_[first]);
    }
    for (const taken_t &taken : groups)
        claims_[taken.group] = {backend.name(), compilable};
    claims_[first].groups = std::move(groups);
}

std::vector<std::shared_ptr<const partition_t>> partitioner_t::finish() const {
    const bool is_verbose = verbose();
    std::vector<std::shared_ptr<const partition_t>> partitions;
    const auto add = [&](partition_t partition) {
        partition.id = next_object_id();
        partition.graph = graph_.subgraph(partition.nodes);
        for (const int node : partition.nodes)
            partition.reasons.push_back(reasons_[node]);
        if (is_verbose) log_partition(partition);
        partitions.push_back(std::make_shared<partition_t>(std::move(partition)));
    };

    for (const int group : groups_.in_order()) {
        const claim_t &claim = claims_[group];
        if (!claim.compilable) {
            indices_t nodes = groups_.members(group);
            std::ranges::sort(nodes);
            for (const int node : nodes)
                add({.nodes = {node}, .segments = {{1}}});
        } else if (!claim.groups.empty()) {
            partition_t partition{.backend = claim.backend, .compilable = claim.compilable};
            for (const taken_t &taken : claim.groups) {
                const indices_t &members = groups_.members(taken.group);
                partition.nodes.insert(partition.nodes.end(), members.begin(), members.end());
                partition.segments.push_back({members.size(), taken.patterns});
            }
            add(std::move(partition));
        }
    }
    return partitions;
}

} // namespace graft
