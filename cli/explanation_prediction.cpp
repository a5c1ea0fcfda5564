#include <cmath>

#include "base/failure.hpp"
#include "cli/columns.hpp"
#include "cli/explanation.hpp"

namespace graft::cli {
namespace {

std::string percent(double share) {
    return text(std::lround(100 * share), '%');
}

struct predicted_step_t {
    size_t partition;
    step_t step;
    double cycles; ///< Until the step has ended, with the fork if it is the first to need one.
};

} // namespace

void write_prediction(std::ostream &out, const explanation_t &explanation, int cores) {
    std::vector<predicted_step_t> steps;
    size_t unpredicted = 0;
    for (size_t index = 0; index < explanation.parts.size(); ++index) {
        const auto &[partition, compiled, problem, has_failed] = explanation.parts[index];
        if (partition->graph.nodes[0].kind() == kind_t::End) continue;
        const summary_t summary = compiled ? compiled->summary() : summary_t{};
        if (summary.kernels.empty() || !summary.declined.empty()) ++unpredicted;

        bool has_forked = false;
        for (const step_t &step : summary.steps) {
            const bool forks =
                step.loop.split.busy_workers() > 1 && !std::exchange(has_forked, true);
            steps.push_back(
                {index, step, step.loop.predicted_cycles() + (forks ? fork_cycles : 0)});
        }
    }

    double work = 0;
    double time = 0;
    for (const predicted_step_t &each : steps) {
        work += each.step.loop.cycles;
        time += each.cycles;
    }
    std::vector<std::array<std::string, 7>> rows = {
        {"#", "step", "tasks", "workers", "balance", "efficiency", "share of time"}};
    for (const auto &[partition, step, cycles] : steps)
        rows.push_back({text(partition), step.name, text(step.loop.split.tasks),
                        text(step.loop.split.busy_workers()), percent(step.loop.balance()),
                        percent(step.loop.cycles / (cycles * cores)), percent(cycles / time)});

    out << "\nThis is a prediction for " << cores << " cores, from a model and not a measurement.\n"
        << "It counts arithmetic, uneven shares, repeated loads and barriers. It takes each core "
           "to\n"
        << "have memory bandwidth of its own, and the constant cache to be warm.\n\n";
    if (!steps.empty()) {
        write_columns(out, rows);
        out << "\nPredicted efficiency on " << cores << " cores: " << percent(work / (time * cores))
            << ".\n";
    }
    if (unpredicted > 0)
        out << "The prediction leaves out what Graft does not run, in " << unpredicted << " of "
            << explanation.parts.size() << " partitions.\n";
}

} // namespace graft::cli
