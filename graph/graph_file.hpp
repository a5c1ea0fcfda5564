// The JSON format in which oneDNN dumps graphs.
#pragma once

#include <filesystem>
#include <iosfwd>
#include <span>

#include "graph/graph.hpp"

namespace graft {

struct graph_file_t {
    graph_settings_t settings;
    std::vector<op_t> ops;
};

/// Which partition an op went to.
struct assignment_t {
    size_t partition = 0;
    std::string_view backend;
};

/// Writes the graph with the tensors that its values declare. `assignments` has one entry per
/// node, or none. `version` is the oneDNN that the file names.
void write_graph(std::ostream &out, const graph_t &graph, const dnnl_version_t &version,
                 std::span<const assignment_t> assignments = {});

/// Fails with `invalid_arguments` and a message that names the file, the op and the field.
graph_file_t read_graph(const std::filesystem::path &path);
/// Likewise for the contents of such a file.
graph_file_t parse_graph(std::string_view contents);

} // namespace graft
