// Work that is done in a process of its own, on stock or on Graft, where a crash costs one result.
#pragma once

#include <nlohmann/json.hpp>

#include "harness/child.hpp"

namespace graft::harness {

using json_t = nlohmann::ordered_json;

std::string json_text(const json_t &value, int indent = -1);

/// Runs this program as `job NAME REQUEST`. If that fails, the reply has a "problem".
json_t run_job(const char *name, const json_t &request, const settings_t &side);

/// The other end: writes what the work returns, or what it throws.
void reply_with(const std::function<json_t()> &work);

/// The exception's message, and for one of oneDNN's the cause that Graft has noted.
std::string cause_of(const std::exception &error);

} // namespace graft::harness
