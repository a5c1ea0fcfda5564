// Graft's own invariants. The sanitized builds check them, and the optimised one does not.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace graft {

#ifdef GRAFT_ASSERTIONS
inline constexpr bool has_assertions = true;
#else
inline constexpr bool has_assertions = false;
#endif

[[noreturn, gnu::cold]] inline void invariant_broken(const char *what, const char *file, int line) {
    std::fprintf(stderr, "graft: %s:%d: this does not hold: %s\n", file, line, what);
    std::abort();
}

inline bool is_aligned(const void *address, uintptr_t alignment) {
    return reinterpret_cast<uintptr_t>(address) % alignment == 0;
}

} // namespace graft

/// Every build compiles the condition, so that it cannot go stale.
#define GRAFT_ASSERT(condition)                                                                    \
    (!::graft::has_assertions || (condition)                                                       \
         ? void()                                                                                  \
         : ::graft::invariant_broken(#condition, __FILE__, __LINE__))
