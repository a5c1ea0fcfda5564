// The subcommands of `graft`. Each adds itself to the application, and sets the exit status.
#pragma once

#include <CLI/CLI.hpp>

#include "harness/jobs.hpp"

namespace graft::cli {

enum status_t : uint8_t { fine = 0, mismatch = 1, trouble = 2 };

void add_explain(CLI::App &app, int &status);
void add_check(CLI::App &app, int &status);
void add_bench(CLI::App &app, int &status);
/// `program` is what follows "--".
void add_exec(CLI::App &app, const std::vector<std::string> &program, int &status);
void add_info(CLI::App &app);
void add_ops(CLI::App &app);

// Either with_graph_api.cpp or core_only.cpp defines these three.

void add_commands(CLI::App &app, const std::vector<std::string> &program, int &status);
/// The report on one graph, or else a "problem".
harness::json_t check_in_child(const harness::json_t &request, const harness::settings_t &settings);
/// The first lines of `info`.
void print_settings();

/// What a child process does for `harness::run_job`.
void add_job(CLI::App &jobs, const char *name, harness::json_t (*work)(const harness::json_t &));
void add_shape_option(CLI::App &command, std::vector<std::string> &shapes);
/// The files named, and the .json files under the folders named.
std::vector<std::string> graph_files(const std::vector<std::string> &paths);
void complain(const std::string &message);

} // namespace graft::cli
