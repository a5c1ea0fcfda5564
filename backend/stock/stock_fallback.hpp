// Stock's partitions as kernels, for what Graft has claimed and then cannot compile.
#pragma once

#include "backend/backend.hpp"

namespace graft {

/// Stock runs just the ops that Graft declines, or failing that the whole segment. If it cannot,
/// this fails with Graft's own reason. The plan belongs to the engine, and so is not cached.
std::shared_ptr<const core::plan_t> plan_with_stock(const core::segment_t &segment,
                                                    const core::ports_t &ports,
                                                    const core::plan_options_t &options,
                                                    const declined_t &declined,
                                                    dnnl_engine_t engine);

} // namespace graft
