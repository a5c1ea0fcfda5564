// graft explain
#include <iostream>
#include <set>

#include "backend/cache_control.hpp"
#include "backend/stock/stock_backend.hpp"
#include "cli/commands.hpp"
#include "cli/explanation.hpp"
#include "graph/names.hpp"
#include "harness/loading.hpp"

namespace graft::cli {
namespace {

using shapes_t = std::map<size_t, logical_tensor_t>;

graph_t link(const graph_file_t &file) {
    std::vector<std::shared_ptr<const op_t>> ops;
    ops.reserve(file.ops.size());
    for (const op_t &op : file.ops)
        ops.push_back(admit(op, dnnl_cpu));
    return graph_t::link(ops, file.settings);
}

/// Takes the inputs from `known` where they are there, and adds the outputs to it. As in a program,
/// only the outputs that are `passed_on` to another partition leave their layout open.
void compile(explanation_t::part_t &part, const dnnl::engine &engine, int cores,
             const std::set<size_t> &passed_on, shapes_t &known) {
    const partition_t &partition = *part.partition;
    std::vector inputs = partition.graph.input_ports(), outputs = partition.graph.output_ports();
    for (logical_tensor_t &port : inputs) {
        if (port.ndims < 0 || contains(dims_of(port), DNNL_GRAPH_UNKNOWN_DIM)) {
            if (!known.contains(port.id)) {
                part.problem = text("tensor ", port.id, " has an unknown shape");
                return;
            }
        }
        port = known.contains(port.id) ? known.at(port.id) : harness::with_strides(port);
    }
    for (logical_tensor_t &port : outputs) {
        if (passed_on.contains(port.id) || port.layout_type == dnnl_graph_layout_type_any)
            port.layout_type = dnnl_graph_layout_type_any;
        else
            port = harness::with_strides(port);
    }
    auto input_list = pointers_to(inputs), output_list = pointers_to(outputs);
    try {
        part.compiled = partition.compilable->compile(
            {{input_list, output_list}, engine.get(), std::make_shared<core::owner_t>(), cores});
        part.summaries = part.compiled->summaries();
        for (const logical_tensor_t &port : outputs)
            known[port.id] = part.compiled->query(port.id);
    } catch (const failure_t &failure) {
        part.problem = failure.what();
        part.has_failed = true;
    }
}

struct explain_options_t {
    std::vector<std::string> paths, shapes;
    bool as_dot = false;
    int cores = 0;
};

int explain(const std::string &path, const explain_options_t &options, bool has_heading) {
    const graph_file_t file = harness::load_graph(path, options.shapes);
    const policy_t policy = options.cores > 0 ? policy_t::largest : policy_t::fusion;
    try {
        const explanation_t explanation(file, policy, options.cores);
        if (has_heading && !options.as_dot) std::cout << "== " << printable(path) << '\n';
        options.as_dot ? write_dot(std::cout, explanation) : write_table(std::cout, explanation);
        if (options.cores > 0)
            write_prediction(std::cout, explanation, {file, policy_t::fusion, options.cores},
                             options.cores);
        return std::ranges::any_of(explanation.parts, &explanation_t::part_t::has_failed) ? trouble
                                                                                          : fine;
    } catch (const failure_t &failure) {
        fail(failure.status(), path, ": ", failure.what());
    }
}

int run(const explain_options_t &options) {
    set_constant_cache_capacity(dnnl_cpu, SIZE_MAX >> 20);
    const std::vector<std::string> files = graph_files(options.paths);
    int status = fine;
    for (const std::string &path : files) {
        try {
            status = std::max(status, explain(path, options, files.size() > 1));
        } catch (const failure_t &failure) {
            complain(failure.what());
            status = trouble;
        }
    }
    return status;
}

} // namespace

explanation_t::explanation_t(const graph_file_t &file, policy_t policy, int cores)
    : graph(link(file)) {
    static const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    std::set<size_t> passed_on;
    for (const auto &partition : make_partitions(graph, policy)) {
        parts.emplace_back(partition);
        if (!partition->compilable) continue;
        for (const logical_tensor_t &port : partition->graph.input_ports())
            passed_on.insert(port.id);
    }
    shapes_t known;
    for (part_t &part : parts)
        if (part.partition->compilable) compile(part, engine, cores, passed_on, known);
}

void add_explain(CLI::App &app, int &status) {
    const auto options = std::make_shared<explain_options_t>();
    CLI::App *command = app.add_subcommand(
        "explain", "Show a graph's partitions and kernels, and why any op is left to stock");
    command->add_option("files", options->paths, "Graph files or folders")->required();
    add_shape_option(*command, options->shapes);
    CLI::Option *dot = command->add_flag("--dot", options->as_dot, "Draw the graph for Graphviz");
    command
        ->add_option("--cores", options->cores,
                     "Plan the largest partitions for so many cores, and predict how well each "
                     "step would use them")
        ->check(CLI::Range(1, 1024))
        ->excludes(dot);
    command->callback([options, &status] { status = run(*options); });
}

} // namespace graft::cli
