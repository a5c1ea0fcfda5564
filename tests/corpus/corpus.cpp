// graft_corpus FOLDER: every graph file under it that stock runs must run through Graft as well, in
// no more partitions and with matching results. Each side runs in a process of its own.
#include <cstring>
#include <iostream>

#include <unistd.h>

#include "base/failure.hpp"
#include "harness/child.hpp"
#include "harness/reference.hpp"
#include "harness/runner.hpp"

using namespace graft;
using namespace graft::harness;

namespace {

graph_file_t read_for_cpu(const std::string &path) {
    graph_file_t file = read_graph(path);
    file.settings.engine_kind = dnnl_cpu;
    return file;
}

enum agreement_t : uint8_t { matches, differs, undecided };

/// A backend may round any value to its declared type, or keep it wider. If that choice alone moves
/// the reference past the tolerance, the graph cannot tell a right result from a wrong one.
agreement_t compare_with_reference(const graph_file_t &file, const runner_t &runner,
                                   double tolerance) {
    const auto are_close = [&](const arrays_t &actual, const arrays_t &expected) {
        return std::ranges::all_of(expected, [&](const auto &entry) {
            return relative_error(actual.at(entry.first), entry.second) <= tolerance;
        });
    };
    const arrays_t exact = evaluate(file.ops, runner.inputs());
    if (are_close(runner.results(), exact)) return matches;
    const arrays_t rounded = evaluate(file.ops, runner.inputs(), true);
    if (are_close(runner.results(), rounded)) return matches;
    return are_close(rounded, exact) ? differs : undecided;
}

/// Writes, as doubles: the number of partitions, the tolerance, the agreement with the reference if
/// `check` asks for that, and the results.
void run_and_write(const std::string &path, bool check) {
    // oneDNN's own messages must not get among the numbers.
    FILE *out = fdopen(dup(STDOUT_FILENO), "w");
    if (out == nullptr || std::freopen("/dev/null", "w", stdout) == nullptr)
        throw std::runtime_error("no output");
    const graph_file_t file = read_for_cpu(path);
    runner_t runner(file);
    runner.run();
    const arrays_t results = runner.results();

    double tolerance = 0;
    for (const op_t &op : file.ops)
        for (const logical_tensor_t &output : op.outputs)
            tolerance = std::max(tolerance, tolerance_for(output.data_type));
    for (const auto &[id, result] : results)
        tolerance =
            std::max(tolerance, tolerance_for(runner.storage(id).description().data_type, result));
    const agreement_t agreement =
        check ? compare_with_reference(file, runner, tolerance) : undecided;

    std::vector<double> numbers = {static_cast<double>(runner.partitions().size()), tolerance,
                                   static_cast<double>(agreement)};
    for (const auto &[id, result] : results)
        numbers.insert(numbers.end(), result.values.begin(), result.values.end());
    std::fwrite(numbers.data(), sizeof(double), numbers.size(), out);
    std::fclose(out);
}

struct outcome_t {
    double partitions, tolerance;
    agreement_t agreement;
    array_t values;
};

std::optional<outcome_t> run_on(const std::string &path, const char *backends,
                                const char *task = "--run") {
    const std::optional<std::string> bytes =
        run_child({task, path}, backends ? on_graft(backends) : on_stock());
    if (!bytes) return std::nullopt;
    std::vector<double> numbers(bytes->size() / sizeof(double));
    std::memcpy(numbers.data(), bytes->data(), bytes->size());
    return outcome_t{numbers.at(0),
                     numbers.at(1),
                     static_cast<agreement_t>(numbers.at(2)),
                     {{}, {numbers.begin() + 3, numbers.end()}}};
}

enum verdict_t : uint8_t { passed, failed, skipped };

std::pair<verdict_t, std::string> judge(const std::string &path) {
    const auto stock = run_on(path, nullptr), mixed = run_on(path, "graft,stock");
    if (stock && !mixed) return {failed, "stock runs it and Graft does not"};
    if (stock && mixed->partitions > stock->partitions)
        return {failed, "more partitions than stock"};
    const bool agrees = stock && relative_error(mixed->values, stock->values) <= mixed->tolerance;

    // Stock is a second opinion. Where Graft runs all of a graph, the reference decides.
    const auto alone = run_on(path, "graft", "--check");
    if (alone && alone->agreement == differs) return {failed, "native, differs from the reference"};
    if (alone && alone->agreement == matches)
        return {passed, text("native, matches the reference", agrees  ? " and stock"
                                                              : stock ? "; stock differs"
                                                                      : "; stock does not run it")};
    if (alone && !stock) return {skipped, "native, but its declared types leave the result open"};
    if (!stock) return {skipped, "stock does not run it"};
    return {agrees ? passed : failed,
            agrees ? "matches stock"
                   : text("differs from stock by ", relative_error(mixed->values, stock->values))};
}

int run_folder(const std::filesystem::path &folder) {
    std::vector<std::filesystem::path> paths;
    for (const auto &entry : std::filesystem::recursive_directory_iterator(folder))
        if (entry.path().extension() == ".json") paths.push_back(entry.path());
    std::ranges::sort(paths);
    std::array<int, 3> counts{};
    for (const auto &path : paths) {
        const auto [verdict, detail] = judge(path);
        ++counts[verdict];
        std::cout << (verdict == failed ? "FAILED " : "")
                  << path.lexically_relative(folder).string() << ": " << detail << '\n'
                  << std::flush;
    }
    std::cout << "corpus: " << counts[passed] << " passed, " << counts[failed] << " failed, "
              << counts[skipped] << " skipped\n";
    return counts[failed] == 0 && counts[passed] > 0 ? 0 : 1;
}

} // namespace

int main(int argc, char **argv) {
    try {
        require(argc == 2 || argc == 3, "usage: graft_corpus FOLDER");
        if (argc == 2) return run_folder(argv[1]);
        run_and_write(argv[2], std::string_view(argv[1]) == "--check");
        return 0;
    } catch (const std::exception &error) {
        if (argc != 3) std::cerr << error.what() << '\n';
        return 1;
    }
}
