// Which nodes of a graph the provider takes, and in which groups.
#pragma once

#include "provider/model.hpp"
#include "provider/options.hpp"

namespace graft::provider {

struct claims_t {
    /// Each can become one node, and the graph stays acyclic.
    std::vector<std::vector<int>> groups;
    std::map<int, std::string> left; ///< The other nodes, with the reason for each.
};

claims_t claim(const model_t &model, const options_t &options);

} // namespace graft::provider
