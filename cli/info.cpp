// graft info
#include <iostream>

#include "bench/limits.hpp"
#include "cli/commands.hpp"
#include "kernels/simd/dot_table.hpp"

namespace graft::cli {
namespace {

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

} // namespace

void add_info(CLI::App &app) {
    app.add_subcommand("info", "Show versions, settings, this CPU's dot products and its limits")
        ->callback([] {
            print_settings();
            print_dot_products();
            print_limits();
        });
}

} // namespace graft::cli
