#include <cstdlib>

#include <hwy/targets.h>

#include "graft/graft.h"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

void check_each_way(checker_t &checker, const graph_file_t &file, const check_options_t &options) {
    const scoped_setting_t chosen("GRAFT_BACKENDS", options.backends);
    const auto check = [&](const char *way, int cache, int runs, harness::run_options_t how) {
        SCOPED_TRACE(way);
        api::set_constant_tensor_cache(cache);
        how.guarded = true;
        runner_t runner(file, how);
        for (int run = 0; run < runs; ++run)
            EXPECT_NO_THROW(checker.expect_right(runner, options)) << graft_last_error();
    };
    check("cache off, own scratchpad", 0, 1, {.own_scratchpad = true});
    check("cache cold, then warm", 1, 2, {});
    check("in place", 1, 1, {.in_place = true});
    if (file.ops.size() > 1)
        check("op by op", 0, 1, {.policy = api::partition::policy::debug, .in_place = true});
    api::set_constant_tensor_cache(0);
}

} // namespace

void use_target(int64_t target) {
    hwy::SetSupportedTargetsForTest(target);
    // Plans hold the functions of one target, so they must not outlive it.
    api::set_compiled_partition_cache_capacity(0);
    api::set_compiled_partition_cache_capacity(1024);
}

std::vector<int64_t> tested_targets() {
    std::vector<int64_t> targets = hwy::SupportedAndGeneratedTargets();
    if (const char *count = std::getenv("GRAFT_TEST_TARGETS"))
        targets.resize(std::clamp<size_t>(std::stoul(count), 1, targets.size()));
    // Another threading runtime changes nothing within a task, so there the best target is enough.
    if (harness::has_threadpool_runtime()) targets.resize(1);
    return targets;
}

void expect_right_on_this_target(const builder_t &graph, const check_options_t &options) {
    checker_t checker(graph.file());
    check_each_way(checker, graph.file(), options);
}

void expect_right_every_way(const builder_t &graph, const check_options_t &options) {
    const graph_file_t file = graph.file();
    checker_t checker(file);
    for (const int64_t target : tested_targets()) {
        SCOPED_TRACE(hwy::TargetName(target));
        use_target(target);
        check_each_way(checker, file, options);
    }
    use_target(0);
}

} // namespace graft::test
