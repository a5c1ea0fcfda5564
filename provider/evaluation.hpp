// Arithmetic on sizes and constants, which the core's own kernels do while a group is lowered.
#pragma once

#include "provider/term.hpp"

namespace graft::provider {

/// The term must not depend on an input whose value is unknown, or on a weight that has been freed.
host_tensor_t evaluate(term_t term);

} // namespace graft::provider
