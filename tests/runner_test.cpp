#include "graft/runner.hpp"

#include "harness/reference.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/random_graph.hpp"

namespace graft::test {
namespace {

using testing::ElementsAre;
using testing::ThrowsMessage;

TEST(Runner, GivesWhatSeparateBuffersGiveAndLeavesItsInputsAlone) {
    check_property([] {
        const graph_file_t file = draw_graph().builder.file();
        runner_t separate(file);
        separate.run();
        const harness::arrays_t inputs = separate.inputs();

        runner model = runner_of(file);
        runner::buffers buffers;
        std::map<size_t, harness::storage_t> results;
        for (const size_t id : model.inputs())
            buffers[id] = separate.storage(id).data();
        for (const size_t id : model.outputs())
            buffers[id] =
                results.try_emplace(id, std::bit_cast<logical_tensor_t>(model.describe(id)), true)
                    .first->second.data();
        model.run(buffers);

        EXPECT_EQ(results.size(), separate.results().size());
        for (const auto &[id, expected] : separate.results())
            EXPECT_LE(harness::relative_error(results.at(id).read(), expected), 1e-5);
        for (const auto &[id, after] : separate.inputs())
            EXPECT_EQ(harness::relative_error(after, inputs.at(id)), 0);
    });
}

TEST(Runner, RecompilesForNewShapesAndTakesHostScalars) {
    builder_t g;
    const size_t x = g.input({DNNL_GRAPH_UNKNOWN_DIM, 2}), factor = g.host_scalar();
    const size_t y = g.reduce(ReduceSum, g.op(Multiply, {x, factor}));
    runner model = runner_of(g.file());
    EXPECT_THAT(model.inputs(), ElementsAre(x, factor));
    EXPECT_THAT(model.outputs(), ElementsAre(y));

    std::vector<float> values = {1, 2, 3, 4, 5, 6}, sums(3);
    float scale = 10;
    const runner::buffers buffers = {{x, values.data()}, {factor, &scale}, {y, sums.data()}};
    model.set_shape(x, {3, 2});
    model.run(buffers);
    EXPECT_THAT(sums, ElementsAre(30, 70, 110));
    model.set_shape(x, {2, 2}, {1, 3});
    scale = 1;
    EXPECT_THAT(model.describe(y).get_dims(), ElementsAre(2, 1));
    model.run(buffers);
    EXPECT_THAT(sums, ElementsAre(5, 7, 110));
}

TEST(Runner, SaysWhatIsMissing) {
    builder_t g;
    const size_t x = g.input({DNNL_GRAPH_UNKNOWN_DIM}), y = g.op(ReLU, {x});
    runner model = runner_of(g.file());
    const auto says = [](const char *cause) {
        return ThrowsMessage<std::invalid_argument>(HasSubstr(cause));
    };
    EXPECT_THAT([&] { model.run({}); }, says("input 0 has an unknown shape"));
    EXPECT_THAT([&] { model.set_shape(y, {1}); }, says("tensor 1 is no input"));
    EXPECT_THAT([&] { model.describe(9); }, says("input 0"));
    model.set_shape(x, {1});
    EXPECT_THAT([&] { model.describe(9); }, says("no input or output 9"));
    EXPECT_THAT([&] { model.run({}); }, says("no buffer for tensor 0"));
    g.op(Wildcard, {y});
    EXPECT_THAT([&] { runner_of(g.file()); }, says("no backend runs op 1"));
}

TEST(Runner, NamesATensorOfTheWrongShapeAndBothShapes) {
    builder_t g;
    const size_t x = g.input({DNNL_GRAPH_UNKNOWN_DIM, 8}), y = g.linear(x, 8, 4);
    runner model = runner_of(g.file());
    model.set_shape(x, {3, 7});
    EXPECT_THAT([&] { model.describe(y); },
                ThrowsMessage<dnnl::error>(
                    HasSubstr("input 0 was given as [3,7] and is declared as [?,8]")));
}

TEST(Runner, BertBaseNeedsUnderTenMebibytesBetweenItsPartitions) {
    EXPECT_THAT(runner_of(read_graph(GRAFT_WORKLOADS "/models/bert_base.json")).planned_bytes(),
                testing::AllOf(testing::Gt(1 << 20), testing::Lt(10 << 20)));
}

} // namespace
} // namespace graft::test
