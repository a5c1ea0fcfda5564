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
#include "bench/limits.hpp"
#include "cli/commands.hpp"
#include "kernels/simd/dot_table.hpp"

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

/// The rows of the dot table that this CPU has, in the order in which a product tries them.
void print_dot_products() {
    const char *label = "dot products      ";
    for (const simd::dot_t &dot : simd::dot_table())
        if (simd::may_use(dot.needs))
            std::cout << std::exchange(label, "                  ") << dot.name << " (" << dot.mr
                      << " x " << dot.nr << ")\n";
}

void print_limits() {
    const char *label = "limits            ";
    bench::limits_t limits;
    for (const bench::limit_t limit : bench::all_limits) {
        limits.measure(limit);
        std::cout << std::exchange(label, "                  ") << bench::limit_name(limit) << ": "
                  << bench::rate_text(limit, limits.rates().at(limit)) << '\n';
    }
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
    print_dot_products();
    print_limits();
}

} // namespace

void add_info(CLI::App &app) {
    app.add_subcommand("info", "Show versions, settings, this CPU's dot products and its limits")
        ->callback(print_info);
}

} // namespace graft::cli
