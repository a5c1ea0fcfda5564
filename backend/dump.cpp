#include "backend/dump.hpp"

#include <atomic>
#include <cstdlib>
#include <fstream>

#include <boost/algorithm/string/case_conv.hpp>
#include <boost/container_hash/hash.hpp>

#include "backend/stock/stock_api.hpp"
#include "graph/graph_file.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

constexpr unsigned graphs = dnnl_graph_dump_mode_graph;
constexpr unsigned subgraphs = dnnl_graph_dump_mode_subgraph;

unsigned modes_from_environment() {
    const char *setting = std::getenv("ONEDNN_GRAPH_DUMP");
    if (setting == nullptr) setting = std::getenv("DNNL_GRAPH_DUMP");
    std::istringstream words(boost::to_lower_copy(std::string(setting ? setting : "")));
    unsigned modes = 0;
    for (std::string word; std::getline(words, word, ',');) {
        if (word == "graph")
            modes |= graphs;
        else if (word == "subgraph")
            modes |= subgraphs;
        else if (word != "pattern")
            modes = 0;
    }
    return modes;
}

/// The first use also silences stock, which would read the same variable.
std::atomic<unsigned> &dump_modes() {
    static std::atomic<unsigned> modes = [] {
        if (const auto set_stock = GRAFT_STOCK(set_dump_mode)) set_stock(dnnl_graph_dump_mode_none);
        return modes_from_environment();
    }();
    return modes;
}

void write_file(const std::string &name, const graph_t &graph,
                std::span<const assignment_t> assignments = {}) {
    std::ofstream file(name);
    write_graph(file, graph, *dnnl_version(), assignments);
    if (!file.flush()) print_line(text("cannot write the dump ", name));
}

} // namespace

void set_dump_mode(unsigned modes) {
    require((modes & ~(graphs | subgraphs)) == 0, "unknown dump mode ", modes);
    dump_modes() = modes;
}

void dump_graph(size_t id, const graph_t &graph) {
    if ((dump_modes() & graphs) != 0) write_file(text("graph-", id, ".json"), graph);
}

void dump_partitioning(size_t id, const graph_t &graph,
                       std::span<const std::shared_ptr<const partition_t>> partitions) {
    if ((dump_modes() & graphs) == 0) return;
    std::vector<assignment_t> assignments(graph.nodes.size());
    for (const auto &partition : partitions)
        for (const int node : partition->nodes)
            assignments[node] = {partition->id, partition->backend};
    write_file(text("graph-", id, "-partitioning.json"), graph, assignments);
}

void report_to_exec(std::span<const std::shared_ptr<const partition_t>> partitions) {
    const char *path = secure_getenv("GRAFT_INTERNAL_EXEC_REPORT");
    if (path == nullptr) return;
    std::string lines = "graph\n";
    for (const auto &partition : partitions)
        if (partition->graph.nodes[0].kind() != kind_t::End)
            lines += text(partition->backend, '\n');
    // In one write, since several threads and processes may share the file.
    std::ofstream(path, std::ios::app) << lines;
}

void dump_compiled(const partition_t &partition, const executable_t &executable) {
    if ((dump_modes() & subgraphs) == 0) return;
    graph_t graph = partition.graph;
    size_t hash = 0;
    for (value_t &value : graph.values) {
        if (!value.is_input() && !value.is_output) continue;
        value.declared = executable.query(value.declared.id);
        for (const dims_t &list : {dims_of(value.declared), strides_of(value.declared)})
            boost::hash_range(hash, list.begin(), list.end());
    }
    write_file(text("graph-", partition.id, '-', hash, ".json"), graph);
}

} // namespace graft
