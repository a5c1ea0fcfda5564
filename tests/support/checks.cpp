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

/// What rounding each value to its type would cost. And a result of a few elements may be small
/// by chance, where the terms that cancelled in it were of the size of the inputs.
double rounding_allowance(const graph_file_t &file, const harness::array_t &rounded,
                          const harness::array_t &exact) {
    double largest = 1e-30;
    for (const double value : exact.values)
        largest = std::max(largest, std::abs(value));
    return 2 * harness::relative_error(rounded, exact) +
           harness::tolerance_for(file, dnnl_f32, exact) * 0.05 / largest;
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

void expect_right(const graph_file_t &file, runner_t &runner, const check_options_t &options) {
    ASSERT_TRUE(runner.is_supported()) << runner.describe_partitions();
    if (options.prepare) options.prepare(runner);
    const harness::arrays_t inputs = runner.inputs();
    runner.run();

    // Each relaxed kernel is held to its own documented error, which is less than its mode allows.
    graph_file_t strict = file;
    strict.settings.fpmath = dnnl_fpmath_mode_strict;
    const double relaxed = options.tolerance > 0                          ? options.tolerance
                           : file.settings.fpmath == dnnl_fpmath_mode_any ? 2e-3
                                                                          : 0;
    const harness::arrays_t actual = runner.results();
    const harness::arrays_t rounded =
        options.allows_rounding ? harness::evaluate(file.ops, inputs, true) : harness::arrays_t{};
    for (const auto &[id, expected] : harness::evaluate(file.ops, inputs)) {
        SCOPED_TRACE(testing::Message()
                     << "tensor " << id << " of " << runner.describe_partitions());
        const double limit =
            std::max(relaxed, harness::tolerance_for(
                                  strict, runner.storage(id).description().data_type, expected)) +
            (options.allows_rounding ? rounding_allowance(strict, rounded.at(id), expected) : 0);
        if (options.pointwise > 0)
            expect_pointwise(actual.at(id), expected, options);
        else
            EXPECT_LE(harness::relative_error(actual.at(id), expected), limit);
        EXPECT_TRUE(runner.storage(id).surroundings_are_intact());
    }
    for (const auto &[id, after] : runner.inputs()) {
        if (std::ranges::count(runner.aliased(), id, &std::pair<size_t, size_t>::first) > 0)
            continue;
        EXPECT_EQ(harness::relative_error(after, inputs.at(id)), 0) << "input " << id << " changed";
    }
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
