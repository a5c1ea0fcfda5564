#include "runtime/log.hpp"

#include <cstdio>
#include <cstdlib>
#include <string_view>

namespace graft {

bool verbose() {
    const char *level = std::getenv("GRAFT_VERBOSE");
    return level != nullptr && *level != '\0' && std::string_view(level) != "0";
}

void print_line(const std::string &line) {
    std::fprintf(stderr, "graft: %s\n", line.c_str());
}

} // namespace graft
