// The core's ops as an expression, with all shapes known.
#pragma once

#include <optional>

#include "base/containers.hpp"
#include "provider/constants.hpp"
#include "provider/model.hpp"

namespace graft::provider {

struct expression_t;
/// Null stands for an operand that is left out.
using term_t = const expression_t *;
using terms_t = small_vector_t<term_t, 4>;

/// One tensor. It is an input of the group, a constant, a literal, or the result of an op.
struct expression_t : tensor_t {
    size_t number = 0; ///< It is higher than those of its operands.

    int input = absent; ///< Among those of the group.
    constant_t *stored = nullptr;
    op_t op; ///< Its kind, name and attributes.
    terms_t operands;

    /// Set if it is the same in all runs that share these shapes.
    std::optional<host_tensor_t> known;

    bool is_computed() const { return !operands.empty(); }
    bool is(kind_t kind) const { return is_computed() && op.kind == kind; }
    /// The value of a known tensor of one element.
    std::optional<float> scalar() const {
        return known && size() == 1 ? std::optional(known->floats()[0]) : std::nullopt;
    }
};

} // namespace graft::provider
