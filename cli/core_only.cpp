// What the command is where there is no libdnnl. It runs graphs on the core's own partition API.
#include <iostream>

#include "backend/core/partition.hpp"
#include "base/failure.hpp"
#include "bench/limits.hpp"
#include "cli/commands.hpp"
#include "cli/verdict.hpp"
#include "graph/names.hpp"
#include "harness/loading.hpp"
#include "runtime/openmp_threads.hpp"

namespace graft::cli {
namespace {

using namespace harness;

/// Runs a graph once, with guarded buffers.
class core_run_t : public tensors_t {
public:
    core_run_t(const graph_file_t &file, const std::vector<core::share_t> &shares) {
        set_up(file, guarded, 1);
        for (const core::share_t &share : shares)
            if (share.partition) run(*share.partition);
    }

private:
    static constexpr bool guarded = true;

    void run(const core::partition_t &partition) {
        std::vector<logical_tensor_t> inputs = partition.inputs();
        std::vector<logical_tensor_t> outputs = partition.outputs();
        for (logical_tensor_t &input : inputs)
            input = storage(input.id).description();
        for (logical_tensor_t &output : outputs)
            output = wanted_for(output);
        auto input_list = pointers_to(inputs);
        auto output_list = pointers_to(outputs);

        const openmp_threads_t threads;
        const core::compiled_partition_t compiled = partition.compile(
            {input_list, output_list}, {threads.concurrency(), std::make_shared<scratch_pool_t>()},
            std::make_shared<core::owner_t>());
        std::vector<std::byte *> addresses;
        for (const auto &port : compiled.ports()) {
            require_within_limit(port.tensor);
            storages_.try_emplace(port.tensor.id, port.tensor, guarded);
            addresses.push_back(storage(port.tensor.id).data());
        }
        compiled.execute(threads, {addresses});
    }
};

json_t check_job(const json_t &request) {
    const graph_file_t file = load_graph(request.value("file", ""), request["shapes"]);
    const std::vector<core::share_t> shares = core::partition_graph(file.ops, file.settings);
    for (const core::share_t &share : shares) {
        if (share.partition) continue;
        const op_t &op = *std::ranges::find(file.ops, share.op_ids[0], &op_t::id);
        if (op.kind != kind_t::End)
            return {{"verdict", "skipped"},
                    {"note", text("the core leaves its ", name_of(op.kind), ": ", share.reason)}};
    }
    // The frameworks have it on.
    core::set_constant_cache_bytes(SIZE_MAX);
    return judge(file, core_run_t(file, shares))
        .value_or(
            json_t{{"verdict", "skipped"}, {"note", "the reference does not cover all its ops"}});
}

} // namespace

json_t check_in_child(const json_t &request, const settings_t &settings) {
    return run_job("check", request, settings);
}

void print_settings() {
    std::cout << "Graft             " << GRAFT_VERSION << " (the core alone, without oneDNN)\n"
              << "SIMD target       " << bench::simd_target() << '\n'
              << "threading         OpenMP, " << openmp_threads_t().concurrency() << " threads\n";
}

void add_commands(CLI::App &app, const std::vector<std::string> & /*program*/, int &status) {
    add_check(app, status);
    add_info(app);
    add_ops(app);
    add_job(*app.add_subcommand("job")->group(""), "check", &check_job);
}

} // namespace graft::cli
