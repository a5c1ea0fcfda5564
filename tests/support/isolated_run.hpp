// Runs a graph in a forked process, where a crash costs one result.
#pragma once

#include "graph/graph_file.hpp"
#include "harness/array.hpp"

namespace graft::test {

struct outcome_t {
    enum class end_t : uint8_t { ran, refused, crashed };

    end_t end = end_t::crashed;
    std::string cause; ///< Unless it ran.
    harness::arrays_t inputs;
    harness::arrays_t results;
};

/// On one thread, with guarded buffers and seeded inputs. `backends` is as in GRAFT_BACKENDS. A
/// write beside a result counts as a crash.
outcome_t run_isolated(const graph_file_t &file, const char *backends);

} // namespace graft::test
