// What Graft makes of one graph, found by partitioning and compiling it.
#pragma once

#include <iosfwd>

#include "backend/partitioner.hpp"
#include "graph/graph_file.hpp"

namespace graft::cli {

struct explanation_t {
    struct part_t {
        std::shared_ptr<const partition_t> partition;
        std::shared_ptr<const executable_t> compiled; ///< Null if it is not supported, or failed.
        std::string problem;                          ///< Why it did not compile.
        bool has_failed = false;                      ///< Rather than lacked a shape.
        std::vector<summary_t> summaries;             ///< Of its segments, if Graft compiled it.
    };

    /// Plans for so many cores, or with zero for the threads that there are.
    explanation_t(const graph_file_t &file, policy_t policy, int cores);

    graph_t graph;
    std::vector<part_t> parts;
};

void write_table(std::ostream &out, const explanation_t &explanation);
/// Each step's tasks, and what the model predicts for them on so many cores. The explanations are
/// of one graph under two policies.
void write_prediction(std::ostream &out, const explanation_t &largest, const explanation_t &fused,
                      int cores);
/// For Graphviz, with a coloured cluster for each partition.
void write_dot(std::ostream &out, const explanation_t &explanation);

} // namespace graft::cli
