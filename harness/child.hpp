// Runs this program again, on stock or on Graft.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace graft::harness {

/// What the child writes to standard output, or nothing if it fails. With `backends`, Graft is
/// preloaded and gets it as GRAFT_BACKENDS. Without, the child has no Graft in it.
std::optional<std::string> run_child(std::vector<std::string> arguments,
                                     const char *backends = nullptr);

} // namespace graft::harness
