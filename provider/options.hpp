// The options of the provider, which docs/onnx.md describes.
#pragma once

#include <chrono>
#include <map>
#include <string>

#include <oneapi/dnnl/dnnl_common_types.h>

namespace graft::provider {

inline constexpr const char *provider_name = "GraftExecutionProvider";

struct options_t {
    /// From all the configuration entries of a session. Fails on a name or a value that is wrong.
    static options_t parse(const std::map<std::string, std::string> &entries);

    dnnl_fpmath_mode_t fpmath = dnnl_fpmath_mode_strict;
    int weight_bits = 0; ///< Zero leaves the weights as they are.
    int threads = 1;     ///< How many the session is thought to have.
    std::chrono::microseconds spin_time{};
    bool takes_small_islands = false;
    std::string report_path;
};

} // namespace graft::provider
