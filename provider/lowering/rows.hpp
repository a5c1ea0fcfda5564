// What other lowerings need of the norms and reductions.
#pragma once

#include "provider/builder.hpp"

namespace graft::provider {

/// The axes are not negative. It takes an empty axis too.
term_t reduce(builder_t &b, kind_t kind, term_t x, const integers_t &axes, bool keeps_axes);

/// A `LayerNorm` or an `RMSNorm` over all axes from `first_axis` on.
struct norm_t {
    kind_t kind;
    term_t gamma; ///< This and beta broadcast, and may be null.
    term_t beta;
    float epsilon;
    int64_t first_axis;
};

term_t normalize(builder_t &b, term_t x, const norm_t &norm);

} // namespace graft::provider
