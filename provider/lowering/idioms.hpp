// Norms, GELU, scaled sums of codes and the parts of attention, as exporters spell them out.
// Telling them takes the values of their scalars, which the core's patterns do not see.
#pragma once

#include "provider/builder.hpp"

namespace graft::provider {

/// The one op that the term and those before it spell, or else the term itself.
term_t recognised(builder_t &b, term_t term);

/// A tensor, and the scalar that multiplies it.
struct scaled_t {
    term_t tensor;
    float factor = 1;
};

/// With a factor of one, unless the term is a product with a known scalar or a quotient by one.
scaled_t without_factor(term_t term);

} // namespace graft::provider
