// The functions of graft.h for C++. They throw dnnl::error, as oneDNN's wrappers do.
#pragma once

#include <string>

#include <oneapi/dnnl/dnnl_common.hpp>

#include "graft/graft.h"

namespace graft {

inline graft_constant_cache_statistics constant_cache_statistics() {
    graft_constant_cache_statistics result{};
    dnnl::error::wrap_c_api(graft_get_constant_cache_statistics(&result),
                            "could not read the constant cache's statistics");
    return result;
}

inline void invalidate_constants() {
    dnnl::error::wrap_c_api(graft_invalidate_constants(), "could not invalidate the constants");
}

inline std::string last_error() {
    return graft_last_error();
}

} // namespace graft
