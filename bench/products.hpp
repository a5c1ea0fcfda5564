// Counts the arithmetic in a graph's MatMuls and convolutions.
#pragma once

#include "bench/limits.hpp"
#include "graph/op.hpp"

namespace graft::bench {

struct products_t {
    /// Two for each product, under the fastest arithmetic that its types and the fpmath mode allow.
    std::map<limit_t, double> operations;
    /// Winograd's algorithm is allowed, which does fewer products than are counted here.
    bool allows_winograd = false;

    double total() const;
    products_t &operator+=(const products_t &other);
};

/// Of the ops that have these ids. All shapes must be known. A causal mask leaves half.
products_t count_products(const std::vector<op_t> &ops, const std::vector<size_t> &ids,
                          dnnl_fpmath_mode_t mode);

} // namespace graft::bench
