// Runs this program again, on stock or on Graft.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace graft::harness {

/// Environment variables.
using settings_t = std::map<std::string, std::string>;

/// The libgraft.so that was built or installed beside this program.
std::filesystem::path graft_library();
settings_t on_stock();
settings_t on_graft(const char *backends = "graft");

/// What the child writes to standard output, or nothing if it fails.
std::optional<std::string> run_child(std::vector<std::string> arguments,
                                     const settings_t &settings = {});

} // namespace graft::harness
