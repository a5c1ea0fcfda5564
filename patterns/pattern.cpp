#include "patterns/pattern.hpp"

#include "graph/op_definition.hpp"

namespace graft {
namespace {

kinds_t root_kinds(const formula_t &formula) {
    kinds_t kinds = formula.kinds();
    if (formula.form() == formula_t::form_t::one_of)
        for (const formula_t &alternative : formula.parts())
            kinds = {kinds, root_kinds(alternative)};
    return kinds;
}

} // namespace

pattern_list_t::pattern_list_t(std::vector<pattern_t> patterns) : patterns_(std::move(patterns)) {
    for (int position = 0; position < std::ssize(patterns_); ++position) {
        const kinds_t roots = root_kinds(patterns_[position].formula);
        for (const op_definition_t &definition : op_definitions())
            if (roots.has(definition.kind))
                by_root_[kinds_t::index(definition.kind)].push_back(position);
    }
}

} // namespace graft
