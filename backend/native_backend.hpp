// The backend named "graft".
#pragma once

#include "backend/backend.hpp"

namespace graft {

std::shared_ptr<const backend_t> make_native_backend();

} // namespace graft
