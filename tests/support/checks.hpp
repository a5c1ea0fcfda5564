// Expectations that many tests share.
#pragma once

#include <functional>

#include <gmock/gmock.h>

#include "harness/builder.hpp"
#include "harness/error_bounds.hpp"
#include "harness/runner.hpp"
#include "harness/streams.hpp"

namespace graft::test {

namespace api = dnnl::graph;
using enum kind_t;
using harness::attributes_t;
using harness::builder_t;
using harness::no_type;
using harness::runner_of;
using harness::runner_t;
using harness::scoped_threads_t;
using harness::shape_t;
using testing::HasSubstr;
using testing::Not;

/// Sets an environment variable for as long as it lives.
class scoped_setting_t {
public:
    scoped_setting_t(const char *name, const char *value);
    ~scoped_setting_t();
    scoped_setting_t(const scoped_setting_t &) = delete;
    scoped_setting_t &operator=(const scoped_setting_t &) = delete;

private:
    const char *name_;
    std::optional<std::string> before_;
};

/// What GRAFT_VERBOSE=1 prints meanwhile.
std::string log_of(const std::function<void()> &action);
/// Likewise, for partitioning and compiling the graph.
std::string log_of(const builder_t &graph);
/// The kernels of each partition, as in "matmul | copy,rows".
std::string kernels_of(const builder_t &graph);
std::string partitions_of(const builder_t &graph);

/// The status that the action throws, or success.
dnnl_status_t status_of(const std::function<void()> &action);

struct check_options_t {
    /// Replaces the seeded inputs.
    std::function<void(const runner_t &)> prepare;
    /// If above zero, each element is held to this error relative to itself.
    double pointwise = 0;
    /// The error that any element may have besides, when they are held one by one.
    double floor = 1e-37;
    /// If above zero, the error that a relaxed fpmath mode may have.
    double tolerance = 0;
    /// All of a result may be far smaller than its terms, so only the derived bounds apply.
    bool may_cancel = false;
    const char *backends = "graft"; ///< For `expect_right_every_way`.
};

/// Whether each element of each result is within the error bound that is derived for it.
testing::AssertionResult within_bounds(const graph_file_t &file, const harness::arrays_t &inputs,
                                       const harness::arrays_t &results);

/// Checks runs of one graph, and evaluates the reference again only when the inputs change.
class checker_t {
public:
    explicit checker_t(graph_file_t file) : file_(std::move(file)) {}

    void expect_right(runner_t &runner, const check_options_t &options);

private:
    graph_file_t file_;
    harness::arrays_t inputs_;
    harness::bounded_results_t reference_;
};

/// Runs the graph once, and compares its results with the float64 reference: each element within
/// its derived bound, and each result within the documented share of its largest element.
void expect_right(const graph_file_t &file, runner_t &runner, const check_options_t &options = {});

/// Highway's targets that this CPU has and Graft is built for, from the widest down. There are at
/// most as many as GRAFT_TEST_TARGETS says.
std::vector<int64_t> tested_targets();

/// Runs later compiles on that target, or with zero on the best one again.
void use_target(int64_t target);

/// `expect_right_every_way` on the current target alone.
void expect_right_on_this_target(const builder_t &graph, const check_options_t &options = {});

/// Calls `expect_right` on Graft's own kernels: on each such target, with guarded buffers, in place
/// and not, fused and op by op, and with the constant cache off, cold and warm.
void expect_right_every_way(const builder_t &graph, const check_options_t &options = {});

/// Numbers that break careless kernels.
std::vector<double> extreme_values();

} // namespace graft::test
