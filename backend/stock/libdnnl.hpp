// Symbols of the libdnnl in this process, past Graft's own functions of the same names.
#pragma once

#include <string>

namespace graft {

/// Fails, and says why on standard error, unless Graft can work with the one that is loaded.
void require_libdnnl();
std::string libdnnl_path();

/// Null if this build of oneDNN does not have it.
void *libdnnl_symbol(const char *name);

} // namespace graft

/// oneDNN's own definition of a function that its headers declare.
#define GRAFT_LIBDNNL(name) reinterpret_cast<decltype(&(name))>(::graft::libdnnl_symbol(#name))
