#include "graph/op.hpp"

#include <iomanip>
#include <ostream>
#include <utility>

#include "graph/names.hpp"
#include "graph/op_definition.hpp"

namespace graft {

void op_t::add_defaults() {
    const op_definition_t *definition = find_definition(kind);
    if (definition == nullptr) return;
    for (const attribute_definition_t &attribute : definition->attributes) {
        if (has(attribute.name)) continue;
        const std::optional<attribute_t> value = attribute.default_value();
        if (!value) continue;
        attributes.emplace(attribute.name, *value);
        left_out.push_back(attribute.name);
    }
}

op_t op_t::with_sizes(std::span<const int64_t> sizes) const {
    op_t op = *this;
    for (const auto &[attribute, position, size] : std::exchange(op.open_sizes, {})) {
        attribute_t &value = op.attributes.at(attribute);
        if (auto *list = std::get_if<integers_t>(&value))
            list->at(position) = sizes[size];
        else
            value = sizes[size];
    }
    return op;
}

std::ostream &operator<<(std::ostream &out, const op_t &op) {
    return out << name_of(op.kind) << ' ' << std::quoted(printable(op.name)) << " (op " << op.id
               << ')';
}

} // namespace graft
