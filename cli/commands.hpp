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

/// What the child process of `check` does.
harness::json_t check_job(const harness::json_t &request);

void add_shape_option(CLI::App &command, std::vector<std::string> &shapes);
/// The files named, and the .json files under the folders named.
std::vector<std::string> graph_files(const std::vector<std::string> &paths);
void complain(const std::string &message);

} // namespace graft::cli
