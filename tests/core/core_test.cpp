// The core on its own. This program links no libdnnl.
#include <gmock/gmock.h>

#include "graph/op_classes.hpp"
#include "harness/builder.hpp"
#include "kernels/simd/block_ops.hpp"
#include "runtime/team.hpp"
#include "tests/core/hosts.hpp"

namespace graft::test {
namespace {

using enum kind_t;
using harness::builder_t;
using testing::HasSubstr;

class Core : public testing::Test {
protected:
    void SetUp() override { core::set_constant_cache_bytes(SIZE_MAX); }
    void TearDown() override { core::set_constant_cache_bytes(0); }
};

graph_file_t workload(const std::string &name) {
    return read_graph(GRAFT_WORKLOADS "/" + name + ".json");
}

void expect_right(const graph_file_t &file, const core_model_t &model) {
    const harness::arrays_t results = model.arrays(false);
    const harness::arrays_t expected = harness::evaluate(file.ops, model.arrays(true));
    ASSERT_EQ(results.size(), expected.size());
    for (const auto &[id, array] : expected)
        EXPECT_LT(harness::relative_error(results.at(id), array), 2e-5) << "tensor " << id;
}

std::vector<step_t> steps_of(const core_model_t &model, bool caches_constants = true) {
    std::vector<step_t> steps;
    for (const auto &stage : model.compiled().stages())
        for (const auto &kernel : stage.plan->sequence.kernels())
            std::ranges::copy(kernel->usual_steps(caches_constants), std::back_inserter(steps));
    return steps;
}

/// Each kind of loop that has a second one after it.
graph_file_t few_results_of_much_work() {
    builder_t g;
    g.op(GELU, {g.linear(g.input({3, 9001}), 9001, 20)});
    g.gated_mlp(g.input({1, 6000}), 6000, 24);
    const size_t scores = g.op(MatMul, {g.input({2, 5, 32}), g.input({2, 32, 3001})});
    g.op(MatMul, {g.softmax(scores), g.input({2, 3001, 32})});
    const size_t rows = g.op(Abs, {g.input({2, 100'003})});
    g.op(Sqrt, {g.reduce(ReduceMean, rows)});
    g.reduce(ReduceMax, rows, false);
    g.windowed(AvgPool, {g.input({1, 12, 12, 1000})}, 2,
               {{attr_t::kernel, harness::shape_t{12, 12}}, {attr_t::exclude_pad, true}});
    return g.file();
}

TEST_F(Core, RunsAModelWithOneFork) {
    const graph_file_t file = workload("models/minilm");
    const core_model_t model(file, 3);
    const plain_threads_t threads(3, threads_t::style_t::team);
    for (const int runs : {1, 2}) {
        model.run(threads);
        EXPECT_EQ(threads.forks, runs);
    }
    expect_right(file, model);
}

TEST_F(Core, FewResultsAreStillSharedOut) {
    const graph_file_t file = few_results_of_much_work();
    const core_model_t model(file, 7);
    std::string names;
    for (const step_t &step : steps_of(model)) {
        names += text(step.name, ',');
        if (step.loop.cycles > 50'000) {
            EXPECT_GE(step.loop.split.busy_workers(), 6) << step.name;
        }
    }
    EXPECT_THAT(names, testing::AllOf(HasSubstr("gated_matmul,split-K sums"),
                                      HasSubstr("attention merge"), HasSubstr("row totals")));

    for (const size_t cache : {SIZE_MAX, size_t{0}}) {
        core::set_constant_cache_bytes(cache);
        model.run(plain_threads_t(7, threads_t::style_t::loops));
        const harness::arrays_t first = model.arrays(false);
        expect_right(file, model);
        // Neither who runs a task nor how many threads there really are changes a bit.
        plain_threads_t team(4, threads_t::style_t::team);
        team.absent_worker = 2;
        model.run(team);
        for (const auto &[id, array] : model.arrays(false))
            EXPECT_TRUE(array.values == first.at(id).values) << "tensor " << id;
    }
}

TEST_F(Core, TheModelsTasksAreThoseThatRun) {
    for (const graph_file_t &file :
         {workload("models/minilm"), workload("models/mobilenet_v2"),
          workload("models/w4_decoder_step"), few_results_of_much_work()}) {
        for (const bool caches_constants : {true, false}) {
            core::set_constant_cache_bytes(caches_constants ? SIZE_MAX : 0);
            const core_model_t model(file, 64);
            model.run(threads_t());
            const counting_threads_t threads;
            model.run(threads);
            std::vector<split_t> planned;
            for (const step_t &step : steps_of(model, caches_constants))
                // A single task runs without asking the threads.
                if (step.loop.split.tasks != 1) planned.push_back(step.loop.split);
            EXPECT_TRUE(threads.loops == planned)
                << threads.loops.size() << " loops ran, and " << planned.size() << " were planned";
        }
    }
}

TEST_F(Core, TheReadersOfAPackedTensorWriteIt) {
    builder_t g;
    g.linear(g.input({8, 256}), 256, 1024);
    const core_model_t model(g.file(), 4);
    const counting_threads_t threads;
    model.run(threads);
    const split_t packing = threads.loops.front();
    EXPECT_TRUE(packing.is_pinned);
    EXPECT_EQ(packing.workers, threads.loops.back().workers);

    std::vector<int> writers(packing.tasks, -1);
    plain_threads_t(4, threads_t::style_t::loops)
        .parallel_for(packing, [&](int64_t task, int worker) { writers[task] = worker; });
    for (int64_t task = 0; task < packing.tasks; ++task)
        EXPECT_EQ(writers[task], task * 4 / packing.tasks);
}

TEST_F(Core, ATeamRunsEachTaskOnceAndPassesAFailureOn) {
    const plain_threads_t host(5, threads_t::style_t::team);
    std::vector<int> counts(37, 0);
    const auto lead = [&](const threads_t &team) {
        for (int loop = 0; loop < 2000; ++loop)
            team.parallel_for({1 + loop % 6, 37}, [&](int64_t task, int) { ++counts[task]; });
        fail(dnnl_out_of_memory, "enough");
    };
    EXPECT_THROW(run_as_team(host, 5, lead), failure_t);
    EXPECT_THAT(counts, testing::Each(2000));
    EXPECT_EQ(host.forks, 1);
}

TEST_F(Core, BlocksFollowTheCaches) {
    builder_t g;
    g.op(MatMul, {g.input({2000, 2000}), g.input({2000, 2000})});
    std::vector<std::shared_ptr<const op_t>> linked;
    for (op_t op : g.file().ops) {
        op.add_defaults();
        linked.push_back(std::make_shared<op_t>(op));
    }
    const core::segment_t segment(graph_t::link(linked, {}));
    core::ports_t ports;
    for (int value = 0; value < segment.graph().value_count(); ++value) {
        const value_t &port = segment.graph().values[value];
        ports.push_back({value, port.is_input(), &port.declared});
    }
    const auto block_bytes = [&](int64_t l2_bytes) {
        return segment.plan(ports, {.machine = {.l2_bytes = l2_bytes}})
            ->sequence.scratch_size()
            .private_bytes;
    };
    EXPECT_LT(block_bytes(256 << 10), block_bytes(1 << 20));
    EXPECT_LT(block_bytes(1 << 20), block_bytes(2 << 20));
}

TEST_F(Core, LeavesWhatItLacksToTheHost) {
    builder_t g;
    const size_t x = g.input({2, 12, 16});
    const size_t left = g.op(ReLUBackward, {g.op(RMSNorm, {g.linear(x, 16, 16)}), x});
    g.op(Add, {g.linear(left, 16, 16), g.reduce(ReduceSum, g.slice(x, 1, 0, 6))});
    const std::vector<core::share_t> shares = core::partition_graph(g.file().ops);
    ASSERT_EQ(shares.size(), 3);
    EXPECT_THAT(shares[0].op_ids, testing::IsSupersetOf({0, 1}));
    EXPECT_EQ(shares[1].op_ids, std::vector<size_t>{2});
    EXPECT_EQ(shares[1].partition, nullptr);
    EXPECT_THAT(shares[1].reason, HasSubstr("no kernel"));
    EXPECT_EQ(shares[2].partition->outputs().size(), 1);
}

TEST_F(Core, EachCompileFillsInTheOpenSizes) {
    builder_t g;
    g.op(ReLU, {g.reshape(g.slice(g.input({24}), 0, 0, 0), {0, 2})});
    graph_file_t file = g.file();
    file.ops[0].open_sizes = {{.attribute = extra_attr::ends, .position = 0, .size = 1}};
    file.ops[1].open_sizes = {{.attribute = attr_t::shape, .position = 0, .size = 0}};
    const auto partition = core::partition_graph(file.ops).at(0).partition;
    const std::vector inputs = partition->inputs();
    const std::vector outputs = partition->outputs();
    const auto shape_for = [&](const std::vector<int64_t> &sizes) {
        auto input_list = pointers_to(inputs);
        auto output_list = pointers_to(outputs);
        const auto compiled = partition->compile({input_list, output_list, sizes},
                                                 {1, std::make_shared<scratch_pool_t>()},
                                                 std::make_shared<core::owner_t>());
        return dims_of(compiled.find_port(outputs[0].id)->tensor);
    };
    EXPECT_EQ(shape_for({3, 6}), (dims_t{3, 2}));
    EXPECT_EQ(shape_for({10, 20}), (dims_t{10, 2}));
    EXPECT_THROW(shape_for({3, 7}), failure_t);
    EXPECT_THROW(shape_for({3}), failure_t);
}

TEST_F(Core, ChecksOpsWithoutStock) {
    const auto cause_for = [](const std::function<void(graph_file_t &)> &spoil) -> std::string {
        builder_t g;
        g.op(Elu, {g.linear(g.input({2, 4}), 4, 4)}, {{attr_t::alpha, 1.0F}});
        graph_file_t file = g.file();
        spoil(file);
        try {
            core::partition_graph(file.ops);
        } catch (const failure_t &failure) {
            return failure.what();
        }
        return "";
    };
    EXPECT_EQ(cause_for([](graph_file_t &) {}), "");
    EXPECT_THAT(cause_for([](graph_file_t &file) { file.ops[0].inputs.pop_back(); }),
                HasSubstr("it has 1 inputs"));
    EXPECT_THAT(cause_for([](graph_file_t &file) { file.ops[1].attributes.clear(); }),
                HasSubstr("lacks the attribute alpha"));
    EXPECT_THAT(cause_for([](graph_file_t &file) { file.ops[1].attributes[attr_t::alpha] = true; }),
                HasSubstr("of type f32"));
    EXPECT_THAT(cause_for([](graph_file_t &file) { file.ops.push_back(file.ops[1]); }),
                HasSubstr("a second time"));
}

TEST_F(Core, EveryRowOfTheOpTableIsComplete) {
    for (const op_definition_t &row : op_definitions()) {
        SCOPED_TRACE(row.name);
        EXPECT_EQ(find_definition(row.kind), &row);
        EXPECT_EQ(row.shape != nullptr, row.has_kernel());
        if (kinds_t{ops::unary, ops::binary, ops::per_channel, ops::along_rows}.has(row.kind)) {
            EXPECT_NE(simd::find_operation(row.function.name), nullptr);
        }
    }
}

} // namespace
} // namespace graft::test
