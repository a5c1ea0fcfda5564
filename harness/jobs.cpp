#include "harness/jobs.hpp"

#include <iostream>

#include <dlfcn.h>
#include <oneapi/dnnl/dnnl_common.hpp>

#include "graft/graft.h"

namespace graft::harness {

std::string json_text(const json_t &value, int indent) {
    return value.dump(indent, ' ', true, json_t::error_handler_t::replace);
}

json_t run_job(const char *name, const json_t &request, const settings_t &side) {
    const std::optional<std::string> output = run_child({"job", name, json_text(request)}, side);
    if (!output) return {{"problem", "its process crashed"}};
    // oneDNN's own messages go to standard output too.
    return json_t::parse(output->substr(output->rfind('\n')));
}

void reply_with(const std::function<json_t()> &work) {
    json_t reply;
    try {
        reply = work();
    } catch (const std::exception &error) {
        reply = {{"problem", cause_of(error)}};
    }
    std::cout << '\n' << json_text(reply);
}

std::string cause_of(const std::exception &error) {
    const auto last_error =
        reinterpret_cast<decltype(&graft_last_error)>(dlsym(RTLD_DEFAULT, "graft_last_error"));
    const bool is_noted = dynamic_cast<const dnnl::error *>(&error) != nullptr &&
                          last_error != nullptr && *last_error() != '\0';
    return is_noted ? last_error() : error.what();
}

} // namespace graft::harness
