// What other lowerings need of the quantized ops.
#pragma once

#include "provider/lowering/table.hpp"

namespace graft::provider {

/// (codes - zero points) * scales. A vector of either runs along `axis`.
struct coded_t {
    term_t codes;
    term_t scales;
    term_t zero_points; ///< May be null.
    int64_t axis = -1;
};

/// In f32, from exact sums where the core has them.
term_t multiply_codes(builder_t &b, const coded_t &source, const coded_t &weights);

/// Null if each of these inputs is left out or is one number.
refusal_t why_not_per_tensor(const node_view_t &node, std::initializer_list<size_t> inputs);
/// Likewise, but it may be a vector.
refusal_t why_not_per_column(const node_view_t &node, std::initializer_list<size_t> inputs);

} // namespace graft::provider
