// Valid graphs, drawn with RapidCheck so that one that fails shrinks to a small one.
#pragma once

#include <functional>

#include <rapidcheck.h>

#include "harness/builder.hpp"

namespace graft::test {

struct random_graph_t {
    harness::builder_t builder;
    bool needs_stock = false;
};

// For use inside a property only.
int64_t below(size_t limit);
template <class T>
T pick(const std::vector<T> &choices) {
    return choices[below(choices.size())];
}
harness::shape_t shuffled_axes(size_t rank);
/// Has `check_property` print this graph if the case fails. `draw_graph` does so itself.
void report_on_failure(const graph_file_t &file);
/// With shared values, broadcasts, odd strides, every type, and some ops that only stock runs.
random_graph_t draw_graph();

/// Tries the property, which may use GoogleTest's expectations, on GRAFT_TEST_GRAPHS cases. The
/// seed is fixed unless RC_PARAMS gives one.
void check_property(const std::function<void()> &property);

} // namespace graft::test
