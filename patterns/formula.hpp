// The language of patterns. A formula describes a value by the ops that compute it:
//
//     op(Multiply, op(Sigmoid, any("x")), any("x"))
#pragma once

#include <string_view>
#include <vector>

#include "graph/op.hpp"

namespace graft {

class formula_t {
public:
    enum class form_t : uint8_t { any, op, one_of, chain };

    formula_t(form_t form, kinds_t kinds, std::vector<formula_t> parts)
        : form_(form), kinds_(kinds), parts_(std::move(parts)) {}

    /// Captures the value. A name that appears twice must be one value.
    formula_t as(std::string_view name) const {
        formula_t named = *this;
        named.name_ = name;
        return named;
    }

    /// Returns why an op does not qualify, or null. It sees only what the program declared.
    using condition_t = const char *(*)(const op_t &);

    /// For an op: it also has to meet the condition.
    formula_t where(condition_t test) const {
        formula_t narrowed = *this;
        narrowed.condition_ = test;
        return narrowed;
    }

    condition_t condition() const { return condition_; }
    form_t form() const { return form_; }
    kinds_t kinds() const { return kinds_; }
    std::string_view name() const { return name_; }
    const std::vector<formula_t> &parts() const { return parts_; }

private:
    form_t form_;
    kinds_t kinds_;
    std::string_view name_;
    condition_t condition_ = nullptr;
    std::vector<formula_t> parts_;
};

/// Any value from outside the match.
inline formula_t any(std::string_view name = {}) {
    return formula_t(formula_t::form_t::any, {}, {}).as(name);
}

/// The result of an op of one of these kinds. Operands that are left out are `any()`, and those of
/// a commutative op match in either order.
template <class... Operands>
formula_t op(kinds_t kinds, const Operands &...operands) {
    return {formula_t::form_t::op, kinds, {operands...}};
}

/// The first alternative with which the whole pattern succeeds.
template <class... Alternatives>
formula_t one_of(const Alternatives &...alternatives) {
    return {formula_t::form_t::one_of, {}, {alternatives...}};
}

/// `source` after one op of these kinds, or as it is.
inline formula_t maybe(kinds_t kinds, const formula_t &source) {
    return one_of(op(kinds, source), source);
}

/// `source` after any number of ops of these kinds. They may use a value twice, as Swish does, and
/// take their other operands from outside.
inline formula_t chain(kinds_t kinds, const formula_t &source) {
    return {formula_t::form_t::chain, kinds, {source}};
}

} // namespace graft
