// The one exception type of the library. The C entry points turn it into a status and a message.
#pragma once

#include <sstream>
#include <stdexcept>
#include <string>

#include <oneapi/dnnl/dnnl_common_types.h>

namespace graft {

/// Joins whatever can be streamed into one string.
template <class... Parts>
std::string text(const Parts &...parts) {
    std::ostringstream out;
    (out << ... << parts);
    return std::move(out).str();
}

class failure_t : public std::runtime_error {
public:
    failure_t(dnnl_status_t status, const std::string &cause)
        : std::runtime_error(cause), status_(status) {}

    dnnl_status_t status() const { return status_; }

private:
    dnnl_status_t status_;
};

/// Graft cannot compile something that may well be valid, so another backend should be asked.
class declined_t : public failure_t {
public:
    using failure_t::failure_t;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(dnnl_status_t status, const Parts &...cause) {
    throw failure_t(status, text(cause...));
}

/// Fails with `invalid_arguments` unless the condition holds.
template <class... Parts>
void require(bool condition, const Parts &...cause) {
    if (!condition) [[unlikely]]
        fail(dnnl_invalid_arguments, cause...);
}

} // namespace graft
