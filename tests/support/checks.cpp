#include "tests/support/checks.hpp"

#include <cmath>
#include <cstdlib>
#include <limits>

#include "harness/reference.hpp"

namespace graft::test {
namespace {

void expect_pointwise(const harness::array_t &actual, const harness::array_t &expected,
                      const check_options_t &options) {
    ASSERT_EQ(actual.shape, expected.shape);
    for (size_t i = 0; i < expected.values.size(); ++i) {
        const double got = actual.values[i], wanted = expected.values[i];
        if (got == wanted || (std::isnan(got) && std::isnan(wanted))) continue;
        ASSERT_TRUE(std::isfinite(wanted))
            << "element " << i << " is " << got << ", not " << wanted;
        ASSERT_NEAR(got, wanted, options.pointwise * std::abs(wanted) + options.floor)
            << "element " << i;
    }
}

/// The documented limit of `relative_error`.
double documented_limit(graph_file_t file, const logical_tensor_t &result,
                        const harness::array_t &expected, const check_options_t &options) {
    // Each relaxed kernel is held to its own documented error, which is less than its mode allows.
    const bool may_round = file.settings.fpmath == dnnl_fpmath_mode_any ||
                           file.settings.fpmath == dnnl_fpmath_mode_bf16;
    const double relaxed = options.tolerance > 0 ? options.tolerance : may_round ? 1e-2 : 0;
    file.settings.fpmath = dnnl_fpmath_mode_strict;
    return std::max(relaxed, harness::tolerance_for(file, result, expected));
}

testing::AssertionResult all_within(const harness::bounded_results_t &reference,
                                    const harness::arrays_t &results) {
    for (const auto &[id, bounded] : reference) {
        const auto failure = [&] { return testing::AssertionFailure() << "tensor " << id; };
        if (!results.contains(id)) return failure() << " is missing";
        const harness::array_t &actual = results.at(id);
        if (actual.shape != bounded.exact.shape) return failure() << " has the wrong shape";
        if (const std::optional<size_t> i = harness::first_outlier(actual, bounded))
            return failure() << ", element " << *i << " is " << actual.values[*i] << ", not within "
                             << bounded.bound.values[*i] << " of " << bounded.exact.values[*i];
    }
    return testing::AssertionSuccess();
}

bool are_identical(const harness::arrays_t &first, const harness::arrays_t &second) {
    return std::ranges::equal(first, second, [](const auto &one, const auto &other) {
        return one.first == other.first && harness::relative_error(one.second, other.second) == 0;
    });
}

} // namespace

scoped_setting_t::scoped_setting_t(const char *name, const char *value) : name_(name) {
    if (const char *before = std::getenv(name)) before_ = before;
    setenv(name, value, 1);
}

scoped_setting_t::~scoped_setting_t() {
    before_ ? setenv(name_, before_->c_str(), 1) : unsetenv(name_);
}

std::string log_of(const std::function<void()> &action) {
    const scoped_setting_t verbose("GRAFT_VERBOSE", "1");
    testing::internal::CaptureStderr();
    const dnnl_status_t status = status_of(action);
    const std::string log = testing::internal::GetCapturedStderr();
    EXPECT_EQ(status, dnnl_success) << log;
    return log;
}

std::string log_of(const builder_t &graph) {
    // A plan from the cache would come without its refusals.
    const int capacity = api::get_compiled_partition_cache_capacity();
    api::set_compiled_partition_cache_capacity(0);
    api::set_compiled_partition_cache_capacity(capacity);
    return log_of([&] {
        if (runner_t runner(graph.file()); runner.is_supported()) runner.compile();
    });
}

std::string kernels_of(const builder_t &graph) {
    std::istringstream words(log_of(graph));
    std::string kernels;
    for (std::string word; words >> word;)
        if (word.starts_with("kernels="))
            kernels += (kernels.empty() ? "" : " | ") + word.substr(8);
    return kernels;
}

std::string partitions_of(const builder_t &graph) {
    return runner_t(graph.file()).describe_partitions();
}

dnnl_status_t status_of(const std::function<void()> &action) {
    try {
        action();
        return dnnl_success;
    } catch (const dnnl::error &error) {
        return error.status;
    }
}

testing::AssertionResult within_bounds(const graph_file_t &file, const harness::arrays_t &inputs,
                                       const harness::arrays_t &results) {
    return all_within(harness::evaluate_with_bounds(file, inputs), results);
}

void checker_t::expect_right(runner_t &runner, const check_options_t &options) {
    ASSERT_TRUE(runner.is_supported()) << runner.describe_partitions();
    if (options.prepare) options.prepare(runner);
    if (harness::arrays_t inputs = runner.inputs(); !are_identical(inputs, inputs_)) {
        reference_ = harness::evaluate_with_bounds(file_, inputs);
        inputs_ = std::move(inputs);
    }
    runner.run();

    SCOPED_TRACE(runner.describe_partitions());
    const harness::arrays_t actual = runner.results();
    EXPECT_TRUE(all_within(reference_, actual));
    for (const auto &[id, bounded] : reference_) {
        SCOPED_TRACE(testing::Message() << "tensor " << id);
        const harness::storage_t &storage = runner.storage(id);
        if (options.pointwise > 0) {
            expect_pointwise(actual.at(id), bounded.rounded, options);
        } else if (!options.may_cancel) {
            EXPECT_LE(harness::relative_error(actual.at(id), bounded.rounded),
                      documented_limit(file_, storage.description(), bounded.rounded, options));
        }
        EXPECT_TRUE(storage.surroundings_are_intact());
    }
    for (const auto &[id, after] : runner.inputs()) {
        if (std::ranges::count(runner.aliased(), id, &std::pair<size_t, size_t>::first) > 0)
            continue;
        EXPECT_EQ(harness::relative_error(after, inputs_.at(id)), 0)
            << "input " << id << " changed";
    }
}

void expect_right(const graph_file_t &file, runner_t &runner, const check_options_t &options) {
    checker_t(file).expect_right(runner, options);
}

std::vector<double> extreme_values() {
    std::vector<double> values = {std::numeric_limits<double>::quiet_NaN()};
    for (const double magnitude :
         {0.0,  1e-42, 1e-30, 1e-10, 1e-4, 0.3,  0.5,  1.0,
          1.5,  2.5,   3.0,   6.0,   13.0, 21.0, 44.0, 86.9,
          88.7, 89.0,  104.0, 1e4,   1e10, 1e30, 3e38, std::numeric_limits<double>::infinity()})
        values.insert(values.end(), {magnitude, -magnitude});
    return values;
}

} // namespace graft::test
