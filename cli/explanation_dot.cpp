#include <iomanip>
#include <ostream>

#include <boost/algorithm/string/replace.hpp>

#include "base/failure.hpp"
#include "cli/explanation.hpp"
#include "graph/names.hpp"

namespace graft::cli {
namespace {

/// Two lines. Graphviz reads entities as well as backslashes in a label.
std::string label(std::string_view first, const std::string &second) {
    const auto escaped = [](std::string_view line) {
        const std::string quoted =
            text(std::quoted(boost::replace_all_copy(printable(line), "&", "&amp;")));
        return quoted.substr(1, quoted.size() - 2);
    };
    return text("label=\"", escaped(first), second.empty() ? "" : "\\n", escaped(second), '"');
}

std::string describe(const logical_tensor_t &tensor) {
    return text(name_of(tensor.data_type), tensor.ndims < 0 ? "" : to_text(dims_of(tensor)));
}

} // namespace

void write_dot(std::ostream &out, const explanation_t &explanation) {
    const graph_t &graph = explanation.graph;
    out << "digraph {\n  fontname=sans; labeljust=l;\n"
           "  node [fontname=sans, shape=box, style=\"filled,rounded\", fillcolor=white];\n  edge "
           "[fontname=sans, fontsize=10];\n";
    for (size_t index = 0; const auto &part : explanation.parts) {
        const partition_t &partition = *part.partition;
        const char *colour = partition.backend == "graft" ? "#c7e9c0"
                             : partition.compilable       ? "#c6dbef"
                                                          : "#fcbba1";
        out << "  subgraph cluster_" << index << " {\n    "
            << label(text(index, ": ", partition.backend),
                     partition.segments.size() == 1 ? partition.patterns()
                                                    : text(partition.segments.size(), " segments"))
            << "; style=filled; fillcolor=\"" << colour << "\";\n";
        for (const int node : partition.nodes)
            out << "    op" << node << " ["
                << label(name_of(graph.nodes[node].kind()), graph.nodes[node].op->name) << "];\n";
        out << "  }\n";
        ++index;
    }
    for (int index = 0; index < graph.value_count(); ++index) {
        const value_t &value = graph.values[index];
        const bool is_constant =
            value.is_input() && value.declared.property == dnnl_graph_tensor_property_constant;
        if (value.is_input() || value.is_output)
            out << "  tensor" << index << " [shape=plain, style=\"\", fontsize=10, fontcolor="
                << (is_constant ? "gray45, " : "black, ")
                << label(text("tensor ", value.declared.id), describe(value.declared)) << "];\n";
        if (value.is_output && !value.is_input())
            out << "  op" << value.producer << " -> tensor" << index << ";\n";
        for (const int reader : value.consumers) {
            if (value.is_input())
                out << "  tensor" << index << " -> op" << reader
                    << (is_constant ? " [color=gray60];\n" : ";\n");
            else
                out << "  op" << value.producer << " -> op" << reader << " ["
                    << label(" " + describe(value.declared), "") << "];\n";
        }
    }
    out << "}\n";
}

} // namespace graft::cli
