#include <set>

#include "backend/core/plan.hpp"
#include "backend/partitioner.hpp"
#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

void expect_dependency_order(const builder_t &g) {
    std::set<size_t> pending;
    for (const op_t &op : g.file().ops)
        for (const logical_tensor_t &output : op.outputs)
            pending.insert(output.id);
    size_t ops = 0;
    for (const api::partition &partition : harness::to_api(g.file()).get_partitions()) {
        for (const api::logical_tensor &input : partition.get_input_ports())
            ASSERT_FALSE(pending.contains(input.get_id()));
        for (const api::logical_tensor &output : partition.get_output_ports())
            pending.erase(output.get_id());
        ops += partition.get_ops_num();
    }
    EXPECT_EQ(ops, g.file().ops.size());
}

TEST(Partitions, AMixedGraphGivesWhatStockAloneGives) {
    builder_t g;
    const size_t middle = g.left_to_stock(g.op(ReLU, {g.linear(g.input({2, 12, 16}), 16, 24)}));
    g.linear(middle, 24, 8);
    graph_file_t backwards = g.file();
    std::ranges::reverse(backwards.ops);
    runner_t mixed(backwards);
    EXPECT_EQ(mixed.describe_partitions(), "MatMul+ReLU | ReLUBackward | MatMul");
    EXPECT_THAT(
        log_of(g),
        testing::AllOf(HasSubstr("backend=graft ops=MatMul:0,ReLU:1 patterns=matmul"),
                       HasSubstr("backend=stock ops=ReLUBackward:2"),
                       HasSubstr("leaves ReLUBackward \"op2\" (op 2): Graft has no kernel")));
    mixed.run();

    const scoped_setting_t stock_first("GRAFT_BACKENDS", "stock, graft");
    EXPECT_THAT(log_of(g), Not(HasSubstr("backend=graft")));
    runner_t stock(g.file());
    stock.run();
    EXPECT_LT(
        harness::relative_error(mixed.results().begin()->second, stock.results().begin()->second),
        2e-5);
}

TEST(Partitions, AStockFusionThatGraftCannotRunInFullStaysWhole) {
    builder_t g;
    const size_t y =
        g.windowed(ConvTranspose, {g.input({1, 3, 4}), g.input({2, 4, 4})}, 1,
                   {{attr_t::auto_pad, std::string("VALID")}, {attr_t::dilations, shape_t{1}}});
    g.op(Add, {y, g.input({1, 4, 4})});
    EXPECT_THAT(log_of(g), HasSubstr("backend=stock ops=ConvTranspose:0,Add:1"));
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    EXPECT_EQ(partitions_of(g), "!ConvTranspose | !Add");
}

TEST(Partitions, PolicyDebugIsOneOpEach) {
    builder_t g;
    g.gated_mlp(g.input({2, 8}), 8, 16);
    EXPECT_EQ(runner_t(g.file(), {.policy = api::partition::policy::debug}).partitions().size(), 6);
}

TEST(Partitions, PlainMatMulsAreNotMerged) {
    builder_t g;
    g.linear(g.linear(g.input({2, 8}), 8, 8), 8, 8);
    EXPECT_EQ(partitions_of(g), "MatMul | MatMul");
}

TEST(Partitions, AValueInsideAPatternIsStillProducedForAnEndOrAnotherReader) {
    for (const bool by_end : {true, false}) {
        builder_t g;
        const size_t x = g.input({6, 16}), gate = g.linear(x, 16, 16);
        g.linear(g.op(Multiply, {g.op(ReLU, {gate}), g.linear(x, 16, 16)}), 16, 16);
        by_end ? g.op(End, {gate}) : g.linear(gate, 16, 4);
        EXPECT_THAT(
            log_of(g),
            HasSubstr("pattern gated_mlp at MatMul \"op4\" (op 4) refuses MatMul \"op0\" (op 0): "
                      "its result is also needed outside the pattern"));
        expect_right_every_way(g);
    }
}

TEST(Partitions, AnEndInsideOneStillMakesAnOutput) {
    builder_t g;
    const size_t ended = g.op(Exp, {g.input({4})});
    g.op(End, {ended});
    const size_t last = g.op(ReLU, {ended});
    std::vector<std::shared_ptr<const op_t>> ops;
    for (const op_t &op : g.file().ops)
        ops.push_back(std::make_shared<op_t>(op));
    const auto outputs = graph_t::link(ops, {}).subgraph(std::array{0, 1, 2}).output_ports();
    ASSERT_EQ(outputs.size(), 2);
    EXPECT_EQ(outputs[0].id, ended);
    EXPECT_EQ(outputs[1].id, last);
}

TEST(Partitions, NoPartitionClosesACycleThroughAnother) {
    builder_t g;
    const size_t first = g.op(Exp, {g.input({4, 4})});
    g.op(Add, {first, g.op(Wildcard, {first})});
    EXPECT_EQ(partitions_of(g), "Exp | !Wildcard | Add");
    EXPECT_THAT(log_of(g),
                HasSubstr("refuses Add \"op2\" (op 2): an op outside the match both feeds it"));
}

TEST(Partitions, AnUnsupportedOneHasPortsButDoesNotCompile) {
    builder_t g;
    g.op(End, {g.op(Wildcard, {g.input({4})})});
    const auto partitions = harness::to_api(g.file()).get_partitions();
    ASSERT_EQ(partitions.size(), 2);
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    EXPECT_EQ(partitions[0].get_input_ports().size() + partitions[0].get_output_ports().size(), 2);
    dnnl_graph_compiled_partition_t created = nullptr;
    ASSERT_EQ(dnnl_graph_compiled_partition_create(&created, partitions[0].get()), dnnl_success);
    const api::compiled_partition owner(created);
    const logical_tensor_t *input = &g[0], *output = &g[1];
    EXPECT_EQ(dnnl_graph_partition_compile(partitions[0].get(), created, 1, &input, 1, &output,
                                           engine.get()),
              dnnl_invalid_arguments);
    EXPECT_THAT(last_error(), HasSubstr("no backend supports Wildcard"));
}

TEST(Partitions, OfTwoProducersOfOneIdTheLaterFeedsTheReader) {
    builder_t g;
    const size_t x = g.input({4});
    g.op(Wildcard, {g.op(Exp, {x})});
    graph_file_t file = g.file();
    file.ops.push_back(file.ops[0]);
    file.ops[2].id = 2;
    file.ops[2].kind = Tanh;
    EXPECT_THAT(runner_t(file).describe_partitions(), testing::ContainsRegex("Tanh.*Wildcard"));
}

TEST(Partitions, AGpuGraphGoesWholeToStock) {
    builder_t g;
    g.settings.engine_kind = dnnl_gpu;
    g.op(ReLU, {g.linear(g.input({2, 8}), 8, 8)});
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    const std::string log = log_of([&] {
        for (const api::partition &partition : harness::to_api(g.file()).get_partitions())
            EXPECT_EQ(partition.get_engine_kind(), dnnl::engine::kind::gpu);
    });
    EXPECT_THAT(log, testing::AllOf(HasSubstr("backend=stock"), Not(HasSubstr("backend=graft"))));
}

TEST(Partitions, ALargeGraphLosesNoFusionAtTheEdgeOfAWindow) {
    constexpr int layers = 700;
    builder_t g;
    size_t x = g.input({2, 8});
    for (int layer = 0; layer < layers; ++layer)
        x = g.gated_mlp(x, 8, 8);
    for (const char *backends : {"stock", "graft"}) {
        const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
        EXPECT_EQ(harness::to_api(g.file()).get_partitions().size(), layers);
    }
    expect_dependency_order(g);
}

TEST(Partitions, AMergedPartitionTakesNewShapesWhereStockWould) {
    builder_t g;
    const size_t x = g.input({4, 4}), inner = g.op(ReLU, {x}), y = g.op(Exp, {inner});
    g.declare(inner, {4, 4});
    const auto partitions = harness::to_api(g.file()).get_partitions();
    ASSERT_EQ(partitions.size(), 1);
    g.declare(x, {9, 4});
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const auto compiled =
        partitions[0].compile({api::logical_tensor(g[x])}, {api::logical_tensor(g[y])}, engine);
    EXPECT_EQ(compiled.query_logical_tensor(y).get_dims(), (shape_t{9, 4}));
}

class tanh_backend_t final : public backend_t {
public:
    std::string_view name() const override { return "third"; }

    void claim(partitioner_t &partitioner) const override {
        for (const int group : partitioner.free_groups())
            if (partitioner.graph().nodes[partitioner.groups().members(group)[0]].kind() == Tanh)
                partitioner.take({{group}}, *this, std::make_shared<refusing_t>());
    }

private:
    struct refusing_t final : compilable_t {
        std::shared_ptr<const executable_t>
        compile(const compile_request_t & /*request*/) const override {
            throw std::runtime_error("the third backend was asked");
        }
    };
};

TEST(Registry, AThirdBackendGetsPartitionsInItsTurn) {
    register_backend(std::make_shared<tanh_backend_t>());
    builder_t g;
    g.linear(g.op(Tanh, {g.input({2, 8})}), 8, 8);
    {
        const scoped_setting_t last("GRAFT_BACKENDS", "graft,third");
        EXPECT_THAT(log_of(g), Not(HasSubstr("backend=third")));
    }
    const scoped_setting_t first("GRAFT_BACKENDS", "third,graft");
    EXPECT_THAT(log_of([&] { partitions_of(g); }),
                testing::AllOf(HasSubstr("backend=third ops=Tanh:0"),
                               HasSubstr("backend=graft ops=MatMul:1")));
    EXPECT_EQ(status_of([&] { runner_t(g.file()).compile(); }), dnnl_runtime_error);
    EXPECT_THAT(last_error(), HasSubstr("the third backend was asked"));
}

TEST(Registry, AnUnknownNameIsAnError) {
    const scoped_setting_t misspelt("GRAFT_BACKENDS", "graft,stok");
    builder_t g;
    g.op(ReLU, {g.input({4})});
    EXPECT_EQ(status_of([&] { partitions_of(g); }), dnnl_invalid_arguments);
    EXPECT_THAT(last_error(), HasSubstr("GRAFT_BACKENDS names \"stok\""));
}

TEST(Fallback, StockRunsWhatGraftDeclinesAtCompile) {
    // Axis 1 is the last one as declared, and no longer at compile.
    builder_t g;
    const size_t x = g.input({4, 6}), scaled = g.op(Multiply, {x, g.host_scalar()});
    g.declare(scaled, {4, 6});
    const size_t y = g.op(SoftMax, {scaled});
    const auto partitions = harness::to_api(g.file()).get_partitions();
    ASSERT_EQ(partitions.size(), 1);

    g.declare(x, {1, 2, 2});
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::stream stream(engine);
    const api::logical_tensor source(g[x]), scale(g[1]);
    api::compiled_partition compiled;
    EXPECT_THAT(log_of([&] {
                    compiled =
                        partitions[0].compile({source, scale}, {api::logical_tensor(g[y])}, engine);
                }),
                testing::AllOf(HasSubstr("does not run along the last axis"),
                               HasSubstr("kernels=rows,stock")));
    std::array<float, 4> values = {0, 1, 0, 0}, result{};
    float factor = std::log(3.0F);
    compiled.execute(
        stream, {{source, engine, values.data()}, api::tensor::make_scalar_tensor(scale, &factor)},
        {{source, engine, result.data()}});
    EXPECT_THAT(result, testing::Pointwise(testing::FloatNear(1e-6F), {0.5F, 0.75F, 0.5F, 0.25F}));

    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    builder_t alike;
    const size_t normed =
        alike.op(RMSNorm, {alike.input({4, 6})}, {{attr_t::begin_norm_axis, int64_t{1}}});
    EXPECT_EQ(status_of([&] {
                  harness::to_api(alike.file())
                      .get_partitions()[0]
                      .compile({source}, {api::logical_tensor(alike[normed])}, engine);
              }),
              dnnl_unimplemented);
}

TEST(Fallback, WhatStockMistakesForAttentionRunsOpByOp) {
    builder_t g;
    const size_t scores = g.op(MatMul, {g.input({1, 2, 2}), g.input({2, 2})});
    const size_t probabilities = g.op(SoftMax, {scores}, {{attr_t::axis, int64_t{1}}});
    g.op(MatMul, {probabilities, g.grouped(dnnl_u4, {2, 2}, {1, 2}, no_type)});
    EXPECT_THAT(kernels_of(g), HasSubstr("matmul,stock,"));
    expect_right_every_way(g, {.backends = "graft,stock"});
}

TEST(Fallback, APoolingThatStockCannotCompileRuns) {
    builder_t g;
    const size_t x = g.per_tensor(Dequantize, g.typed(dnnl_u8, {1, 2, 2}), dnnl_f32, 0.01F, 7);
    g.per_tensor(Quantize, g.windowed(MaxPool, {x}, 1, {{attr_t::kernel, shape_t{2}}}), dnnl_s8,
                 0.05F, 3);
    EXPECT_THAT(kernels_of(g), Not(HasSubstr("stock")));
    expect_right_every_way(g, {.backends = "graft,stock"});
}

TEST(Fallback, AnOperandAfterASoftMaxAlongAnInnerAxisIsBroadcastRightly) {
    builder_t g;
    g.op(Add,
         {g.input({20, 1}), g.op(SoftMax, {g.input({3, 20, 1})}, {{attr_t::axis, int64_t{1}}})});
    expect_right_every_way(g, {.backends = "graft,stock"});
}

TEST(Fallback, AMissingInputIsRefusedBeforeStockReadsIt) {
    builder_t g;
    const size_t x = g.per_tensor(Dequantize, g.typed(dnnl_u8, {1, 2, 2}), dnnl_f32, 0.01F);
    g.per_tensor(Quantize, g.windowed(MaxPool, {x}, 1, {{attr_t::kernel, shape_t{2}}}), dnnl_u8,
                 0.01F);
    const scoped_setting_t stock("GRAFT_BACKENDS", "stock");
    const api::partition partition = harness::to_api(g.file()).get_partitions()[0];
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    EXPECT_EQ(status_of([&] { partition.compile({}, partition.get_output_ports(), engine); }),
              dnnl_invalid_arguments);
    EXPECT_THAT(graft_last_error(), HasSubstr("input 0 is missing"));
    EXPECT_EQ(status_of([&] { partition.compile(partition.get_input_ports(), {}, engine); }),
              dnnl_invalid_arguments);
    EXPECT_THAT(graft_last_error(), HasSubstr("outputs given to compile is empty"));
}

TEST(Fallback, AnOpaqueInputGoesToStock) {
    builder_t g;
    const size_t x = g.input({64, 256}), w = g.constant({256, 256}), y = g.op(MatMul, {x, w});
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const auto compile = [&](const char *backends, const api::logical_tensor &weights) {
        const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
        return harness::to_api(g.file()).get_partitions()[0].compile(
            {api::logical_tensor(g[x]), weights}, {api::logical_tensor(g[y])}, engine);
    };
    logical_tensor_t open = g[w];
    open.layout_type = dnnl_graph_layout_type_any;
    EXPECT_EQ(compile("graft", api::logical_tensor(open)).query_logical_tensor(w).get_strides(),
              (shape_t{256, 1}));
    api::set_constant_tensor_cache(1);
    const api::logical_tensor blocked =
        compile("stock", api::logical_tensor(open)).query_logical_tensor(w);
    api::set_constant_tensor_cache(0);
    if (blocked.get_layout_type() != api::logical_tensor::layout_type::opaque)
        GTEST_SKIP() << "stock blocks no weights on this CPU";
    EXPECT_THAT(log_of([&] { compile("graft,stock", blocked); }), HasSubstr("kernels=stock"));
}

TEST(PlanCache, ObeysTheCapacityAndIgnoresIds) {
    const auto compile = [](int64_t rows, int unused_ids) {
        builder_t g;
        for (int i = 0; i < unused_ids; ++i)
            g.input({1});
        g.linear(g.input({rows, 8}), 8, 8);
        return log_of([&] { runner_t(g.file()).compile(); }).find("cache=hit") != std::string::npos;
    };
    api::set_compiled_partition_cache_capacity(0);
    EXPECT_FALSE(compile(1, 0) || compile(1, 0));
    api::set_compiled_partition_cache_capacity(2);
    EXPECT_FALSE(compile(1, 0) || compile(2, 0));
    EXPECT_TRUE(compile(1, 5));
    EXPECT_FALSE(compile(3, 0));
    EXPECT_TRUE(compile(1, 0));
    EXPECT_FALSE(compile(2, 0));
    api::set_compiled_partition_cache_capacity(1);
    EXPECT_EQ(core::plan_cache().size(), 1);
    api::set_compiled_partition_cache_capacity(1024);
}

TEST(PlanCache, TellsApartGraphsThatDifferInOneAttributeOrInFpmath) {
    const auto make = [](float alpha, dnnl_fpmath_mode_t fpmath) {
        builder_t g;
        g.settings.fpmath = fpmath;
        g.op(LeakyReLU, {g.linear(g.input({3, 8}), 8, 8)}, {{attr_t::alpha, alpha}});
        return g.file();
    };
    for (const graph_file_t &file :
         {make(0.125F, dnnl_fpmath_mode_strict), make(0.75F, dnnl_fpmath_mode_strict),
          make(0.75F, dnnl_fpmath_mode_any)}) {
        runner_t runner(file);
        EXPECT_THAT(log_of([&] { runner.compile(); }), HasSubstr("cache=miss"));
        expect_right(file, runner);
    }
}

} // namespace
} // namespace graft::test
