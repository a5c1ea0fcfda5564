// How work is shared out, and what many callers at once may do.
#include <random>
#include <regex>
#include <thread>

#include <omp.h>
#include <oneapi/tbb/parallel_for.h>
#include <unistd.h>

#include "base/failure.hpp"
#include "graft/graft.hpp"
#include "graft/runner.hpp"
#include "graft/tbb_threadpool.hpp"
#include "harness/child.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/pool.hpp"

namespace graft::test {
namespace {

size_t attention(builder_t &g, const shape_t &queries, const shape_t &keys) {
    const size_t q = g.input(queries);
    return g.op(MatMul, {g.softmax(g.op(MatMul, {q, g.input(keys)}, {{attr_t::transpose_b, true}})),
                         g.input(keys)});
}

/// One of each kernel that packs or shares out work, and an op of stock's.
builder_t small_model() {
    builder_t g;
    const size_t image = g.convolution(
        g.op(ReLU, {g.convolution(g.input({1, 10, 10, 16}), 16, 32, 3)}), 32, 32, 3, 1, 8);
    g.op(SoftMax, {g.gated_mlp(g.reshape(image, {100, 32}), 32, 96)}, {{attr_t::axis, int64_t{0}}});
    attention(g, {1, 1, 2, 32}, {1, 1, 1500, 32});
    return g;
}

TEST(Threads, WorkSplitsEvenlyForAnyCount) {
    const std::pair<const char *, std::function<void(builder_t &)>> workloads[] = {
        {"linear", [](builder_t &g) { g.linear(g.input({384, 768}), 768, 3072); }},
        {"one row", [](builder_t &g) { g.linear(g.input({1, 4096}), 4096, 8192); }},
        {"tall", [](builder_t &g) { g.linear(g.input({20000, 256}), 256, 40); }},
        {"attention", [](builder_t &g) { attention(g, {1, 12, 1024, 64}, {1, 12, 1024, 64}); }},
        {"decoding", [](builder_t &g) { attention(g, {1, 8, 4, 128}, {1, 8, 8192, 128}); }},
        {"rows", [](builder_t &g) { g.softmax(g.input({4096, 1024})); }},
        {"one long row", [](builder_t &g) { g.op(Tanh, {g.input({1, 4'000'000})}); }},
        {"convolution", [](builder_t &g) { g.convolution(g.input({1, 56, 56, 64}), 64, 64, 3); }},
        {"Winograd", [](builder_t &g) {
             g.settings.fpmath = dnnl_fpmath_mode_tf32;
             g.convolution(g.input({1, 64, 64, 320}), 320, 320, 3);
         }}};
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    for (const auto &[name, build] : workloads) {
        builder_t g;
        build(g);
        const api::partition partition = harness::to_api(g.file()).get_partitions().at(0);
        for (int threads = 1; threads <= 64; ++threads) {
            SCOPED_TRACE(text(name, " on ", threads));
            const scoped_threads_t scoped(threads);
            const std::string log = log_of([&] {
                partition.compile(partition.get_input_ports(), partition.get_output_ports(),
                                  engine);
            });
            std::smatch split;
            ASSERT_TRUE(std::regex_search(log, split, std::regex(R"(tasks=(\d+)/(\d+) )"))) << log;
            const int64_t tasks = std::stol(split[1]);
            EXPECT_EQ(std::stol(split[2]), threads);
            EXPECT_GE(4 * tasks, 3 * round_up(tasks, threads))
                << tasks << " tasks leave a quarter of the time idle";
        }
    }
}

TEST(Threads, TinyWorkStaysOnOne) {
    const scoped_threads_t scoped(64);
    builder_t g;
    g.op(ReLU, {g.linear(g.input({1, 64}), 64, 64)});
    EXPECT_THAT(log_of(g), HasSubstr("tasks=1/1 "));
}

void expect_identical(const harness::arrays_t &actual, const harness::arrays_t &expected) {
    for (const auto &[id, array] : expected)
        EXPECT_TRUE(actual.at(id).values == array.values) << "tensor " << id;
}

TEST(Threads, ResultsAreBitwiseTheSameFromRunToRun) {
    const scoped_threads_t scoped(5);
    runner_t runner(small_model().file());
    runner.run();
    const harness::arrays_t first = runner.results();
    for (int run = 0; run < 30; ++run) {
        runner.run();
        expect_identical(runner.results(), first);
    }
}

TEST(Threads, PlansForManyWorkersGiveTheRightValues) {
    for (const int workers : {7, 33, 128}) {
        SCOPED_TRACE(text(workers, " workers"));
        const scoped_threads_t scoped(workers);
        builder_t g = small_model();
        g.softmax(g.linear(g.input({300, 256}), 256, 500));
        g.linear(g.input({1, 1024}), 1024, 1100);
        attention(g, {2, 3, 130, 32}, {2, 3, 140, 32});
        g.windowed(MaxPool, {g.convolution(g.input({1, 40, 40, 48}), 48, 48, 3, 1, 48)}, 2,
                   {{attr_t::kernel, shape_t{2, 2}}});
        EXPECT_THAT(log_of(g), HasSubstr(text('/', workers)));

        const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
        pool_t pool(false, workers);
        const dnnl::stream stream = harness::has_threadpool_runtime()
                                        ? harness::stream_on(engine, pool)
                                        : dnnl::stream(engine);
        checker_t checker(g.file());
        for (const int cache : {1, 0}) {
            api::set_constant_tensor_cache(cache);
            runner_t runner(g.file(), {.guarded = true, .stream = stream});
            checker.expect_right(runner, {});
        }
    }
}

TEST(Threads, ProductsWithFewOutputsSplitAlongK) {
    const scoped_threads_t scoped(5);
    for (const dnnl_fpmath_mode_t fpmath : {dnnl_fpmath_mode_strict, dnnl_fpmath_mode_tf32}) {
        for (const int64_t rows : {1, 5}) {
            builder_t g;
            g.settings.fpmath = fpmath;
            constexpr int64_t depth = 96 * 211;
            const size_t x = g.input({rows, depth});
            g.op(Tanh, {g.linear(x, depth, 7)});
            g.op(MatMul,
                 {g.typed(dnnl_bf16, {rows, depth}), g.constant({depth, 8}, {}, dnnl_bf16)});
            g.op(MatMul, {x, g.grouped(dnnl_u4, {depth, 8}, {96, 1}, dnnl_u4)});
            g.op(MatMul, {x, g.grouped(dnnl_s8, {depth, 8}, {depth, 1}, no_type)});
            EXPECT_THAT(log_of(g), Not(HasSubstr("tasks=1/5 ")));
            // So few results may all be small beside the terms that were rounded to 8 bits.
            expect_right_every_way(g, {.may_cancel = fpmath == dnnl_fpmath_mode_tf32});
        }
    }
}

TEST(Threads, AForkedChildRunsItsParentsPartitionsOnOneThread) {
    api::set_constant_tensor_cache(1);
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    // On the threadpool build, a pool that starts its threads anew in whichever process it is.
    pool_t pool(false);
    builder_t g;
    const size_t x = g.input({64, 128}), y = g.gated_mlp(x, 128, 256);
    runner_t runner(g.file(),
                    {.stream = harness::has_threadpool_runtime() ? harness::stream_on(engine, pool)
                                                                 : dnnl::stream(engine)});
    runner.run();
    const harness::arrays_t expected = runner.results();
    const uint64_t fills = constant_cache_statistics().fills;

    const pid_t child = fork();
    if (child == 0) {
        alarm(60); // A hang becomes a failure.
        omp_set_num_threads(1);
        runner.set(y, {0});
        runner.run();
        const bool is_right = runner.results().at(y).values == expected.at(y).values;
        _exit(is_right && constant_cache_statistics().fills == fills ? 0 : 1);
    }
    EXPECT_EQ(harness::wait_for(child), 0);
    api::set_constant_tensor_cache(0);
}

int64_t threads_in_process() {
    return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

TEST(Threads, CallsFromTheCallersOwnParallelRegionStartNoFurtherThreads) {
    api::set_constant_tensor_cache(1);
    const graph_file_t file = small_model().file();
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    tbb_threadpool pool;
    const bool is_tbb = harness::has_threadpool_runtime();
    std::atomic<int64_t> most_threads = 0;
    const auto serve = [&](int) {
        runner_t runner(
            file, {.stream = is_tbb ? harness::stream_on(engine, pool) : dnnl::stream(engine)});
        runner.run();
        most_threads = std::max(most_threads.load(), threads_in_process());
    };
    const int64_t before = threads_in_process();
    if (is_tbb) {
        tbb::parallel_for(0, 16, serve);
    } else {
        // With nesting allowed, only Graft's own restraint keeps the teams from multiplying.
        omp_set_max_active_levels(2);
#pragma omp parallel for
        for (int request = 0; request < 16; ++request)
            serve(request);
        omp_set_max_active_levels(1);
    }
    EXPECT_LT(most_threads, before + tbb::this_task_arena::max_concurrency());
    api::set_constant_tensor_cache(0);
}

/// Small, but with weights that are shared by address and a kernel that uses several workers.
class Stress : public testing::Test {
protected:
    static constexpr int64_t most_rows = 40, width = 128;

    void SetUp() override {
        const size_t x = g.input({DNNL_GRAPH_UNKNOWN_DIM, width});
        // The SoftMax is stock's. It runs along a column of equal values.
        g.op(SoftMax, {g.op(ReLU, {g.linear(x, width, width)})}, {{attr_t::axis, int64_t{0}}});
        g.op(End, {3});
        api::set_constant_tensor_cache(1);
    }

    void TearDown() override {
        EXPECT_EQ(constant_cache_statistics().entries, 0);
        api::set_constant_tensor_cache(0);
        api::set_compiled_partition_cache_capacity(1024);
    }

    void act(unsigned seed) {
        std::mt19937 random(seed);
        const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
        pool_t pool(seed % 2 == 0);
        const dnnl::stream stream = harness::has_threadpool_runtime()
                                        ? harness::stream_on(engine, pool)
                                        : dnnl::stream(engine);
        std::vector<float> source(most_rows * width, 1), hidden(source.size()),
            result(source.size());
        std::optional<runner> model;
        for (int turn = 0; turn < 150; ++turn) {
            switch (random() % 12) {
            case 0: invalidate_constants(); break;
            case 1:
                api::set_constant_tensor_cache_capacity(dnnl::engine::kind::cpu, random() % 3);
                break;
            case 2:
                api::set_compiled_partition_cache_capacity(static_cast<int>(random() % 8));
                break;
            case 3: model.reset(); break;
            default: break;
            }
            if (!model) {
                api::graph graph = harness::to_api(g.file());
                model.emplace(graph, stream);
            }
            const auto rows = static_cast<int64_t>(1 + random() % most_rows);
            const size_t which = random() % weights.size();
            model->set_shape(0, {rows, width});
            model->run({{0, source.data()},
                        {1, weights[which].data()},
                        {3, hidden.data()},
                        {4, result.data()}});
            ASSERT_EQ(hidden[rows * width - 1], weights[which][0] * width);
            ASSERT_NEAR(result[0], 1.0 / static_cast<double>(rows), 1e-6);
        }
    }

    builder_t g;
    std::array<std::vector<float>, 2> weights = {std::vector<float>(width * width, 1),
                                                 std::vector<float>(width * width, 2)};
};

TEST_F(Stress, EightThreadsCompileExecuteInvalidateResizeAndDestroy) {
    std::vector<std::jthread> threads(8);
    for (unsigned seed = 0; std::jthread &thread : threads)
        thread = std::jthread([this, own = seed++] { act(own); });
}

TEST_F(Stress, EightThreadsShareOneCompiledPartitionWhileItsCacheIsFlushed) {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    builder_t layer;
    layer.linear(layer.input({most_rows, width}), width, width);
    const api::partition partition = harness::to_api(layer.file()).get_partitions().at(0);
    const std::vector inputs = partition.get_input_ports();
    const auto compiled = partition.compile(inputs, partition.get_output_ports(), engine);
    const auto serve = [&] {
        dnnl::stream stream(engine);
        std::vector<float> source(most_rows * width, 1), result(source.size());
        for (int turn = 0; turn < 100; ++turn) {
            if (turn % 16 == 15) invalidate_constants();
            compiled.execute(
                stream,
                {{inputs[0], engine, source.data()}, {inputs[1], engine, weights[turn % 2].data()}},
                {{compiled.query_logical_tensor(2), engine, result.data()}});
            stream.wait();
            ASSERT_EQ(result.back(), weights[turn % 2][0] * width);
        }
    };
    std::vector<std::jthread> threads(8);
    for (std::jthread &thread : threads)
        thread = std::jthread(serve);
}

} // namespace
} // namespace graft::test
