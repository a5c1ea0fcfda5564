// Sets a run against the machine's limits.
#pragma once

#include "bench/measure.hpp"

namespace graft::bench {

/// What each limit has to get through: operations, or bytes for the bandwidth. Empty if no limit
/// applies.
using demand_t = std::map<limit_t, double>;

/// All of the work under one limit, as a row of a table of targets asks.
demand_t demand_on(limit_t limit, const work_t &work);

/// Each product under its own arithmetic, and the bytes too unless the whole graph's data, which
/// has `graph_bytes`, fits in the last-level cache.
demand_t demand_of(const work_t &work, double graph_bytes);

struct share_t {
    limit_t limit = limit_t::f32; ///< The one that accounts for most of the time.
    double value = 0;             ///< Past 1, the limit does not bind this work after all.
};

/// Arithmetics add up, while memory is read beside them. The demand must not be empty, and all its
/// limits must have been measured.
share_t share_of(const demand_t &demand, const limits_t &limits, double seconds);

} // namespace graft::bench
