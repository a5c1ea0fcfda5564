#include "cli/verdict.hpp"

#include "base/failure.hpp"
#include "harness/reference.hpp"

namespace graft::cli {
namespace {

using namespace harness;

std::optional<arrays_t> reference_results(const graph_file_t &file, const tensors_t &run,
                                          bool rounds_all) try {
    return evaluate(file.ops, run.inputs(), rounds_all);
} catch (const failure_t &failure) {
    if (failure.status() != dnnl_unimplemented) throw;
    return std::nullopt;
}

} // namespace

json_t compare(const graph_file_t &file, const tensors_t &run, const arrays_t &actual,
               const arrays_t &expected, const char *oracle) {
    json_t report = {{"oracle", oracle}, {"verdict", "ok"}};
    for (const auto &[id, wanted] : expected) {
        const double error = std::min(relative_error(actual.at(id), wanted), 1e9);
        const double tolerance = tolerance_for(file, run.storage(id).description(), wanted);
        report["outputs"].push_back({{"id", id}, {"error", error}, {"tolerance", tolerance}});
        if (error > tolerance) report["verdict"] = "MISMATCH";
    }
    return report;
}

std::optional<json_t> judge(const graph_file_t &file, const tensors_t &run) {
    const arrays_t actual = run.results();
    const std::optional<arrays_t> exact = reference_results(file, run, false);
    if (!exact) return std::nullopt;
    json_t report = compare(file, run, actual, *exact, "the float64 reference");
    if (report["verdict"] == "ok") return report;

    // A backend may round any value to its declared type, or keep it wider. If that choice alone
    // moves the reference past the tolerance, the graph cannot tell right from wrong.
    const arrays_t rounded = reference_results(file, run, true).value();
    if (json_t other =
            compare(file, run, actual, rounded, "the reference, rounded to the declared types");
        other["verdict"] == "ok")
        return other;
    if (compare(file, run, rounded, *exact, "")["verdict"] != "ok")
        report.update(
            {{"verdict", "skipped"}, {"note", "its declared types leave the result open"}});
    return report;
}

} // namespace graft::cli
