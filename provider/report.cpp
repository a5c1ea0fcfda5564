#include "provider/report.hpp"

#include <nlohmann/json.hpp>

#include "graph/names.hpp"
#include "runtime/log.hpp"

namespace graft::provider {
namespace {

using nlohmann::json;

std::string line_of(const json &object) {
    return object.dump(-1, ' ', true, json::error_handler_t::replace);
}

} // namespace

report_t::report_t(const std::string &path) {
    if (path.empty()) return;
    file_.open(path);
    require(file_.is_open(), "cannot write the report to '", printable(path), "'");
}

void report_t::write(const std::string &line) {
    const std::scoped_lock lock(mutex_);
    file_ << line << '\n' << std::flush;
}

void report_t::add_claims(const model_t &model, const claims_t &claims) {
    for (const auto &[index, reason] : claims.left) {
        const model_node_t &node = model.nodes[index];
        // Once it has inlined functions, ONNX Runtime shows the graph again.
        if (node.provider == provider_name) continue;
        log("leaves ", printable(node.op), " \"", printable(node.name), "\": ", printable(reason));
        if (file_.is_open())
            write(line_of({{"left", {{"name", node.name}, {"op", node.op}, {"reason", reason}}}}));
    }
    if (!file_.is_open()) return;
    for (const std::vector<int> &group : claims.groups) {
        json nodes;
        for (const int index : group)
            nodes.push_back({{"name", model.nodes[index].name}, {"op", model.nodes[index].op}});
        write(line_of({{"group", nodes}}));
    }
}

void report_t::add_program(const core::partition_t &partition,
                           const core::compiled_partition_t &compiled) {
    if (!file_.is_open()) return;
    json ops = json::array();
    for (const graph_t *segment : partition.segment_graphs())
        for (const node_t &node : segment->nodes)
            ops.push_back(name_of(node.kind()));
    json kernels = json::array();
    for (const auto &stage : compiled.stages())
        for (const auto &kernel : stage.plan->sequence.kernels())
            kernels.push_back(kernel->name());
    write(line_of({{"ops", ops}, {"kernels", kernels}}));
}

} // namespace graft::provider
