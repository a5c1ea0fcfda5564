#include <iomanip>
#include <ostream>

#include "base/failure.hpp"
#include "cli/columns.hpp"
#include "cli/explanation.hpp"
#include "graph/names.hpp"
#include "graph/op_classes.hpp"
#include "patterns/pattern.hpp"

namespace graft::cli {
namespace {

using part_t = explanation_t::part_t;
using row_t = std::array<std::string, 8>;

std::string size_text(int64_t bytes) {
    if (bytes < 1024) return text(bytes, " B");
    const bool is_large = bytes >= 1 << 20;
    return text(std::fixed, std::setprecision(1),
                static_cast<double>(bytes) / (is_large ? 1 << 20 : 1024),
                is_large ? " MiB" : " KiB");
}

/// "a,a,b" becomes "a x2,b".
std::string condensed(const std::string &list) {
    std::istringstream items(list + ",");
    std::string result, last;
    int count = 0;
    for (std::string item; std::getline(items, item, ',') || count > 0; item.clear()) {
        if (item != last && count > 0) {
            result += text(result.empty() ? "" : ",", last, count > 1 ? text(" x", count) : "");
            count = 0;
        }
        last = item;
        count += item.empty() ? 0 : 1;
    }
    return result;
}

/// A row for each segment. The first has what belongs to the partition as a whole.
void add_rows(size_t index, const part_t &part, std::vector<row_t> &rows) {
    const partition_t &partition = *part.partition;
    auto next_node = partition.graph.nodes.begin();
    for (size_t segment = 0; segment < partition.segments.size(); ++segment) {
        row_t row = {text(index), text(partition.backend),
                     condensed(partition.segments[segment].patterns)};
        auto &[number, backend, pattern, kernel, pairs, packed, scratch, ops] = row;
        for (size_t i = 0; i < partition.segments[segment].node_count; ++i, ++next_node)
            ops += text(i == 0 ? "" : " ", name_of(next_node->kind()), ':', next_node->op->id);
        if (!part.summaries.empty()) {
            kernel = condensed(part.summaries[segment].kernels);
            packed = size_text(part.summaries[segment].packed_bytes);
        }
        if (part.compiled && segment == 0) {
            scratch = size_text(part.compiled->scratchpad_bytes());
            for (const auto &[input, output] : part.compiled->inplace_pairs())
                pairs += text(pairs.empty() ? "" : ",", input, "->", output);
        }
        std::ranges::replace(row, std::string(), std::string("-"));
        rows.push_back(std::move(row));
    }
}

/// The last pattern that can end in the op, which is the one that asks least.
const char *nearest_pattern(kind_t kind) {
    // The pattern `any_axis` comes later, but is not tried while stock is at hand.
    if (ops::along_rows.has(kind)) return "rows";
    const indices_t &candidates = patterns().rooted_at(kind);
    return candidates.empty() ? "none" : patterns().all()[candidates.back()].name;
}

void write_notes(std::ostream &out, const explanation_t &explanation) {
    bool lacks_shapes = false;
    for (size_t index = 0;
         const auto &[partition, compiled, problem, has_failed, summaries] : explanation.parts) {
        for (size_t i = 0; i < partition->nodes.size() && partition->backend != "graft"; ++i) {
            const op_t &op = *explanation.graph.nodes[partition->nodes[i]].op;
            if (op.kind == kind_t::End) continue;
            out << op << (partition->compilable ? " is left to stock" : " is unsupported")
                << ". Nearest pattern: " << nearest_pattern(op.kind) << ". Reason: "
                << (partition->reasons[i].empty() ? "GRAFT_BACKENDS does not offer it to Graft"
                                                  : partition->reasons[i])
                << ".\n";
        }
        for (const summary_t &summary : summaries)
            if (!summary.declined.empty())
                out << "Partition " << index << " needs stock at these shapes: " << summary.declined
                    << ".\n";
        if (has_failed)
            out << "Partition " << index << " does not compile: " << printable(problem) << ".\n";
        else if (!problem.empty() && !std::exchange(lacks_shapes, true))
            out << "Kernels and sizes need shapes, and " << problem
                << ". Give each input's as in --shape ID=1x128x768.\n";
        ++index;
    }
}

} // namespace

void write_table(std::ostream &out, const explanation_t &explanation) {
    std::vector<row_t> rows = {
        {"#", "backend", "pattern", "kernel", "in place", "packed", "scratch", "ops"}};
    size_t ops = 0;
    size_t taken = 0;
    for (size_t index = 0; index < explanation.parts.size(); ++index) {
        const part_t &part = explanation.parts[index];
        add_rows(index, part, rows);
        const size_t count =
            part.partition->graph.nodes[0].kind() == kind_t::End ? 0 : part.partition->nodes.size();
        ops += count;
        taken += part.partition->backend == "graft" ? count : 0;
    }
    write_columns(out, rows);
    out << "\nGraft takes " << taken << " of " << ops << " ops.\n";
    write_notes(out, explanation);
}

} // namespace graft::cli
