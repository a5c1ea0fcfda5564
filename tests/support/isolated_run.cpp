#include "tests/support/isolated_run.hpp"

#include <cstdio>
#include <fstream>
#include <system_error>

#include <sys/resource.h>
#include <unistd.h>

#include "base/failure.hpp"
#include "harness/child.hpp"
#include "harness/jobs.hpp"
#include "harness/runner.hpp"
#include "harness/streams.hpp"

namespace graft::test {
namespace {

using harness::json_t;

/// A graph takes milliseconds, so this ends only a child that hangs on a damaged heap.
constexpr unsigned max_child_seconds = 60;
/// Beyond what the parent has. The tensors take kilobytes, and stock's generated code a few MiB.
constexpr rlim_t max_child_bytes = 128 << 20;

json_t to_json(const harness::arrays_t &arrays) {
    json_t list = json_t::array();
    for (const auto &[id, array] : arrays)
        list.push_back({{"id", id}, {"shape", array.shape}, {"values", array.values}});
    return list;
}

harness::arrays_t to_arrays(const json_t &list) {
    harness::arrays_t arrays;
    for (const json_t &entry : list)
        arrays[entry.at("id")] = {.shape = entry.at("shape"), .values = entry.at("values")};
    return arrays;
}

/// The seeded scales suit weights, and would make nearly every code of an activation saturate.
void widen_scales(const graph_file_t &file, const harness::runner_t &runner) {
    for (const op_t &op : file.ops)
        if (op.kind == kind_t::DynamicQuantize)
            runner.set(op.inputs[1].id, {0.011, 0.013, 0.017, 0.019, 0.023, 0.029, 0.031, 0.037});
}

json_t run_here(const graph_file_t &file) try {
    harness::runner_t runner(file, {.guarded = true});
    runner.compile();
    widen_scales(file, runner);
    const harness::arrays_t inputs = runner.inputs();
    runner.run();
    const harness::arrays_t results = runner.results();
    for (const auto &[id, result] : results)
        if (!runner.storage(id).surroundings_are_intact()) std::abort();
    return {{"inputs", to_json(inputs)}, {"results", to_json(results)}};
} catch (const std::exception &error) {
    return {{"cause", harness::cause_of(error)}};
}

/// On some graphs stock allocates without end, which is made to count as a crash.
void limit_resources() {
    rlim_t mapped_pages = 0;
    std::ifstream("/proc/self/statm") >> mapped_pages;
    const rlim_t bytes = mapped_pages * sysconf(_SC_PAGESIZE) + max_child_bytes;
    const rlimit address_space{.rlim_cur = bytes, .rlim_max = bytes};
    setrlimit(RLIMIT_AS, &address_space);
    std::set_new_handler(std::abort);

    const rlimit no_core_dumps{};
    setrlimit(RLIMIT_CORE, &no_core_dumps);
    alarm(max_child_seconds);
}

/// The reply is in CBOR, which unlike JSON holds NaN and infinities.
[[noreturn]] void act_as_child(const graph_file_t &file, const char *backends, FILE *reply) {
    limit_resources();
    setenv("GRAFT_BACKENDS", backends, 1);
    // The parent's worker threads do not exist here.
    const harness::scoped_threads_t alone(1);
    harness::set_default_pool(nullptr);

    const std::vector<uint8_t> bytes = json_t::to_cbor(run_here(file));
    const bool is_written = std::fwrite(bytes.data(), 1, bytes.size(), reply) == bytes.size();
    _exit(is_written && std::fflush(reply) == 0 ? 0 : 1);
}

} // namespace

outcome_t run_isolated(const graph_file_t &file, const char *backends) {
    const std::unique_ptr<FILE, int (*)(FILE *)> reply(std::tmpfile(), std::fclose);
    const pid_t child = reply ? fork() : -1;
    if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a child");
    if (child == 0) act_as_child(file, backends, reply.get());

    using enum outcome_t::end_t;
    if (const int status = harness::wait_for(child); status != 0)
        return {.end = crashed, .cause = text("the process ended with status ", status)};
    if (std::fseek(reply.get(), 0, SEEK_SET) != 0)
        throw std::system_error(errno, std::generic_category(), "cannot read a child's reply");
    const json_t answer = json_t::from_cbor(reply.get());
    if (answer.contains("cause")) return {.end = refused, .cause = answer.at("cause")};
    return {.end = ran,
            .inputs = to_arrays(answer.at("inputs")),
            .results = to_arrays(answer.at("results"))};
}

} // namespace graft::test
