// One fork for all the loops of an execute.
#pragma once

#include "runtime/threads.hpp"

namespace graft {

/// Forks so many workers on a host of the style `team`, and calls `lead` on the calling thread.
/// The loops that it runs on the threads it is given go to those workers, which wait in between.
/// What `lead` throws is thrown again once the team has joined.
void run_as_team(const threads_t &host, int workers,
                 function_ref_t<void(const threads_t &team)> lead);

} // namespace graft
