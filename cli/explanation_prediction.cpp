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

struct prediction_t {
    explicit prediction_t(const explanation_t &explanation) {
        for (size_t index = 0; index < explanation.parts.size(); ++index)
            if (explanation.parts[index].partition->graph.nodes[0].kind() != kind_t::End)
                add(index, explanation.parts[index].summaries);
    }

    void add(size_t partition, const std::vector<summary_t> &summaries) {
        const auto is_declined = [](const summary_t &summary) { return !summary.declined.empty(); };
        if (summaries.empty() || std::ranges::any_of(summaries, is_declined)) ++unpredicted;

        bool has_forked = false;
        for (const summary_t &summary : summaries) {
            for (const step_t &step : summary.steps) {
                const bool forks = !has_forked && step.loop.split.busy_workers() > 1;
                has_forked |= forks;
                steps.push_back(
                    {partition, step, step.loop.predicted_cycles() + (forks ? fork_cycles : 0)});
                work += step.loop.cycles;
                time += steps.back().cycles;
            }
        }
    }

    std::vector<predicted_step_t> steps;
    double work = 0; ///< What one core would take.
    double time = 0;
    size_t unpredicted = 0; ///< Partitions that Graft does not run in full.
};

} // namespace

void write_prediction(std::ostream &out, const explanation_t &largest, const explanation_t &fused,
                      int cores) {
    const prediction_t prediction(largest);
    out << "\nThis is a prediction for " << cores << " cores, from a model and not a measurement.\n"
        << "It counts arithmetic, uneven shares, repeated loads and barriers. It takes each core\n"
        << "to have memory bandwidth of its own, and the constant cache to be warm.\n";
    if (prediction.unpredicted > 0)
        out << "It leaves out what Graft does not run, in " << prediction.unpredicted << " of "
            << largest.parts.size() << " partitions.\n";
    if (prediction.steps.empty()) return;

    std::vector<std::array<std::string, 7>> rows = {
        {"#", "step", "tasks", "workers", "balance", "efficiency", "share of time"}};
    for (const auto &[partition, step, cycles] : prediction.steps)
        rows.push_back({text(partition), step.name, text(step.loop.split.tasks),
                        text(step.loop.split.busy_workers()), percent(step.loop.balance()),
                        percent(step.loop.cycles / (cycles * cores)),
                        percent(cycles / prediction.time)});
    out << '\n';
    write_columns(out, rows);

    if (fused.parts.size() > largest.parts.size()) {
        const prediction_t apart(fused);
        out << "\nUnder oneDNN's policy `fusion`, which forks for each of " << fused.parts.size()
            << " partitions, the model gives " << percent(apart.work / (apart.time * cores)) << '.';
    }
    out << "\nPredicted efficiency on " << cores
        << " cores: " << percent(prediction.work / (prediction.time * cores)) << ".\n";
}

} // namespace graft::cli
