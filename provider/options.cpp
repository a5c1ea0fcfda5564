#include "provider/options.hpp"

#include <algorithm>
#include <charconv>
#include <fstream>
#include <thread>

#include "base/failure.hpp"
#include "graph/names.hpp"

namespace graft::provider {
namespace {

/// ONNX Runtime starts a thread for each physical core, unless it is told otherwise.
int physical_cores() {
    int has_smt = 0;
    std::ifstream("/sys/devices/system/cpu/smt/active") >> has_smt;
    return std::max(static_cast<int>(std::thread::hardware_concurrency()) / (1 + has_smt), 1);
}

void set_option(options_t &options, const std::string &name, const std::string &value) {
    const auto expect = [&](bool is_valid, const char *choices) {
        require(is_valid, "the option ", name, " is '", printable(value), "', and not ", choices);
    };
    if (name == "fpmath") {
        const auto mode = names_t<dnnl_fpmath_mode_t>::parse(value);
        expect(mode.has_value(), "strict, tf32, f16, bf16 or any");
        options.fpmath = mode.value_or(options.fpmath);
    } else if (name == "weights") {
        expect(value == "int4" || value == "int8", "int4 or int8");
        options.weight_bits = value == "int4" ? 4 : 8;
    } else if (name == "threads") {
        const char *end = value.data() + value.size();
        const auto [rest, error] = std::from_chars(value.data(), end, options.threads);
        constexpr int most_threads = 4096;
        const bool is_number = error == std::errc() && rest == end;
        expect(is_number && options.threads >= 1 && options.threads <= most_threads,
               "a number from 1 to 4096");
    } else if (name == "small_islands") {
        expect(value == "leave" || value == "take", "leave or take");
        options.takes_small_islands = value == "take";
    } else if (name == "report") {
        options.report_path = value;
    } else {
        fail(dnnl_invalid_arguments, "there is no option '", printable(name),
             "', only fpmath, weights, threads, small_islands and report");
    }
}

} // namespace

options_t options_t::parse(const std::map<std::string, std::string> &entries) {
    // Longer than the gaps between the steps of a model, which is all that a team has to bridge.
    constexpr std::chrono::microseconds usual_spin_time{1000};
    constexpr std::string_view prefix = "ep.graftexecutionprovider.";

    options_t options{.threads = physical_cores(), .spin_time = usual_spin_time};
    for (const auto &[key, value] : entries) {
        if (key.starts_with(prefix)) set_option(options, key.substr(prefix.size()), value);
        if (key == "session.intra_op.allow_spinning" && value == "0") options.spin_time = {};
    }
    return options;
}

} // namespace graft::provider
