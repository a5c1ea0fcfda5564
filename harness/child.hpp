// Other processes, on stock or on Graft.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <sys/types.h>

namespace graft::harness {

/// Environment variables.
using settings_t = std::map<std::string, std::string>;

/// The libgraft.so that was built or installed beside this program.
std::filesystem::path graft_library();
settings_t on_stock();
/// With null, the child keeps this process's GRAFT_BACKENDS.
settings_t on_graft(const char *backends = "graft");

/// Starts any program, which writes to the descriptor `output` if there is one.
pid_t spawn(std::vector<std::string> arguments, const settings_t &settings, int output = -1);
/// Its exit status, as a shell would give it.
int wait_for(pid_t child);

/// Runs this program again. Returns what it writes to standard output, or nothing if it fails.
std::optional<std::string> run_child(std::vector<std::string> arguments,
                                     const settings_t &settings = {});

} // namespace graft::harness
