// A running error analysis beside the float64 reference: how far each element of a result may be
// from its exact value, given the arithmetic that docs/patterns.md promises.
//
// Inputs are exact. Each op carries its inputs' errors to its outputs, and adds errors of its own.
// In the worst case they all add up, but that bound outgrows the typical error by the square root
// of K at each product, and after a few it admits anything. So a second bound takes separate
// roundings to be independent, as in Higham and Mary's probabilistic analysis, and adds them as a
// root sum of squares. An element is held to the smaller of the two.
#pragma once

#include <optional>

#include "harness/reference.hpp"

namespace graft::harness {

struct bounded_t {
    array_t exact;
    array_t rounded; ///< To the result's type, as `evaluate` returns it.
    array_t bound;   ///< On the distance of each element from `exact`.
};

/// By tensor id.
using bounded_results_t = std::map<size_t, bounded_t>;

bounded_results_t evaluate_with_bounds(const graph_file_t &file, const arrays_t &inputs);

/// The first element that is outside its bound. NaN and infinities have to match exactly. The
/// shapes must be equal.
std::optional<size_t> first_outlier(const array_t &actual, const bounded_t &reference);

} // namespace graft::harness
