// The API's enums as messages and graph files spell them.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "graph/op.hpp"

namespace graft {

template <class Enum>
struct names_t {
    static std::string_view of(Enum value);
    static std::optional<Enum> parse(std::string_view name);
};

// The names of ops are in the op table.
template <>
std::string_view names_t<kind_t>::of(kind_t value);
template <>
std::optional<kind_t> names_t<kind_t>::parse(std::string_view name);

template <class Enum>
std::string_view name_of(Enum value) {
    return names_t<Enum>::of(value);
}

/// With control characters spelled out, so that a name from outside cannot steer a terminal.
std::string printable(std::string_view name);

} // namespace graft
