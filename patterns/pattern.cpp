#include "patterns/pattern.hpp"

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
        for (size_t kind = 0; kind < by_root_.size(); ++kind)
            if (roots.has(static_cast<kind_t>(kind))) by_root_[kind].push_back(position);
    }
}

} // namespace graft
