// A partition of the core, behind the Graph API's engines, streams and tensors.
#pragma once

#include "backend/backend.hpp"

namespace graft {

/// With `has_stock`, stock is asked for whatever Graft declines.
std::shared_ptr<const compilable_t> make_native_compilable(core::partition_t partition,
                                                           bool has_stock);

} // namespace graft
