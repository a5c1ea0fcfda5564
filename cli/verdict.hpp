// Whether the results of a run are right, as `graft check` reports it.
#pragma once

#include "harness/jobs.hpp"
#include "harness/tensors.hpp"

namespace graft::cli {

/// `oracle` names where the expected results are from.
harness::json_t compare(const graph_file_t &file, const harness::tensors_t &run,
                        const harness::arrays_t &actual, const harness::arrays_t &expected,
                        const char *oracle);

/// Against the float64 reference. None if that lacks one of the ops.
std::optional<harness::json_t> judge(const graph_file_t &file, const harness::tensors_t &run);

} // namespace graft::cli
