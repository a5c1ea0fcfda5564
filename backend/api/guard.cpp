#include "backend/api/guard.hpp"

#include <array>
#include <cstdio>
#include <new>

#include <oneapi/dnnl/dnnl_common.hpp>

#include "runtime/log.hpp"

namespace graft {
namespace {

/// Of a fixed size, so that a failure can be noted even when memory has run out.
thread_local std::array<char, 1024> last_message{};

dnnl_status_t note(dnnl_status_t status, const char *function, const char *cause) {
    std::snprintf(last_message.data(), last_message.size(), "%s: %s", function, cause);
    if (verbose()) std::fprintf(stderr, "graft: error in %s\n", last_message.data());
    return status;
}

} // namespace

dnnl_status_t status_of_exception(const char *function) noexcept {
    try {
        throw;
    } catch (const failure_t &failure) {
        return note(failure.status(), function, failure.what());
    } catch (const dnnl::error &error) {
        return note(error.status, function, error.what());
    } catch (const std::bad_alloc &) {
        return note(dnnl_out_of_memory, function, "out of memory");
    } catch (const std::exception &error) {
        return note(dnnl_runtime_error, function, error.what());
    } catch (...) {
        return note(dnnl_runtime_error, function, "an unknown exception");
    }
}

const char *last_error_text() noexcept {
    return last_message.data();
}

} // namespace graft
