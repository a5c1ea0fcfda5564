// What GRAFT_VERBOSE prints.
#pragma once

#include "base/failure.hpp"

namespace graft {

/// Reads the environment, so keep it out of execute.
bool verbose();

/// Writes "graft: <line>" to standard error in one piece.
void print_line(const std::string &line);

template <class... Parts>
void log(const Parts &...parts) {
    if (verbose()) print_line(text(parts...));
}

} // namespace graft
