// Memory from the allocator of the user's engine if it has one, and from the system otherwise.
#pragma once

#include <oneapi/dnnl/dnnl_common_types.h>

#include "runtime/memory.hpp"

namespace graft {

/// No public call tells whether an engine has the user's allocator, so Graft notes it at creation.
void note_user_allocator(dnnl_engine_t engine);

/// The engine's pool, which lives as long as anybody holds it. It and its buffers keep the engine
/// alive after the user has destroyed their handle to it.
std::shared_ptr<scratch_pool_t> scratch_pool_of(dnnl_engine_t engine);

} // namespace graft
