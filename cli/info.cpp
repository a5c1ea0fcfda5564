// graft info
#include <iostream>

#include <hwy/targets.h>
#include <oneapi/dnnl/dnnl_debug.h>
#include <oneapi/dnnl/dnnl_graph.hpp>

#include "backend/backend.hpp"
#include "backend/stock/cpu.hpp"
#include "backend/stock/libdnnl.hpp"
#include "backend/stock/stream_threads.hpp"
#include "base/failure.hpp"
#include "cli/commands.hpp"

namespace graft::cli {
namespace {

std::string constant_cache_text() {
    const size_t mebibytes =
        dnnl::graph::get_constant_tensor_cache_capacity(dnnl::engine::kind::cpu);
    if (mebibytes == 0)
        return "off, until the program or ONEDNN_GRAPH_CONSTANT_TENSOR_CACHE_CAPACITY=cpu:MIB "
               "turns it on";
    return mebibytes >= SIZE_MAX >> 20 ? "on, unlimited" : text("on, ", mebibytes, " MiB");
}

void print_info() {
    require_libdnnl();
    adopt_isa_limit();
    const dnnl_version_t &version = *dnnl_version();
    std::string backends;
    for (const auto &backend : selected_backends())
        backends += text(backends.empty() ? "" : ",", backend->name());
    std::cout << "Graft             " << GRAFT_VERSION << " (" << harness::graft_library().string()
              << ")\n"
              << "oneDNN            " << version.major << '.' << version.minor << '.'
              << version.patch << " (" << libdnnl_path() << ")\n"
              << "SIMD target       "
              << hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()) << '\n'
              << "threading         " << dnnl_runtime2str(version.cpu_runtime) << ", "
              << max_threads() << " threads\n"
              << "backends          " << backends << '\n'
              << "constant cache    " << constant_cache_text() << '\n'
              << "partition cache   " << dnnl::graph::get_compiled_partition_cache_capacity()
              << " entries\n";
}

} // namespace

void add_info(CLI::App &app) {
    app.add_subcommand("info", "Show versions, the SIMD target, threading and cache settings")
        ->callback(print_info);
}

} // namespace graft::cli
