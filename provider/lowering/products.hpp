// What other lowerings need of the matrix products.
#pragma once

#include "provider/lowering/table.hpp"

namespace graft::provider {

/// It takes a depth of zero too.
term_t multiply_matrices(builder_t &b, term_t source, term_t weights,
                         bool transposes_weights = false);

/// `source` times that input of the node. The option `weights` applies, if it is a constant matrix.
term_t times_weights(const call_t &call, term_t source, size_t input, bool is_transposed = false);

/// The bias may be null.
term_t plus_bias(builder_t &b, term_t term, term_t bias);

/// With the last two axes exchanged.
term_t flip(builder_t &b, term_t matrices);

} // namespace graft::provider
