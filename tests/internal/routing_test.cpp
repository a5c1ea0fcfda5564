// Who runs what, on CPUs that this machine need not have.
#include <numeric>

#include "backend/partitioner.hpp"
#include "backend/stock/known_faults.hpp"
#include "backend/stock/routing.hpp"
#include "backend/stock/stock_backend.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

const cpu_t zen3 = cpu_t::of(dnnl_cpu_isa_avx2);
const cpu_t skylake = cpu_t::of(dnnl_cpu_isa_avx512_core);
const cpu_t arrow_lake = cpu_t::of(dnnl_cpu_isa_avx2_vnni);
const cpu_t ice_lake = cpu_t::of(dnnl_cpu_isa_avx512_core_vnni);
const cpu_t zen4 = cpu_t::of(dnnl_cpu_isa_avx512_core_bf16);
const cpu_t sapphire_rapids = cpu_t::of(dnnl_cpu_isa_avx512_core_amx);
const cpu_t granite_rapids = cpu_t::of(dnnl_cpu_isa_avx512_core_amx_fp16);
const std::array all_cpus = {zen3, skylake,         arrow_lake,    ice_lake,
                             zen4, sapphire_rapids, granite_rapids};

graph_t linked(const graph_file_t &file) {
    std::vector<std::shared_ptr<const op_t>> ops;
    for (op_t op : file.ops) {
        op.add_defaults();
        ops.push_back(std::make_shared<op_t>(std::move(op)));
    }
    return graph_t::link(ops, file.settings);
}

/// The route of all ops together, as if stock had made one partition of them.
route_t::way_t way_on(const cpu_t &cpu, const graph_file_t &file) {
    const graph_t graph = linked(file);
    indices_t nodes(graph.nodes.size());
    std::iota(nodes.begin(), nodes.end(), 0);
    return route_of(cpu, graph, nodes).way;
}

/// A letter for each of `all_cpus`: "g" where Graft runs the ops, and "s" where stock goes first.
std::string ways_of(const builder_t &g) {
    std::string ways;
    for (const cpu_t &cpu : all_cpus) {
        const route_t::way_t way = way_on(cpu, g.file());
        ways += way == route_t::way_t::graft ? 'g' : way == route_t::way_t::stock_first ? 's' : '?';
    }
    return ways;
}

size_t dequantized(builder_t &g, data_type_t type, const shape_t &shape) {
    return g.per_tensor(Dequantize, g.typed(type, shape), dnnl_f32, 0.5F);
}

TEST(Routing, StockGetsAMatMulOnlyInF16OnAmx) {
    for (const data_type_t type : {dnnl_f32, dnnl_bf16, dnnl_f16}) {
        builder_t g;
        g.settings.fpmath = dnnl_fpmath_mode_any;
        g.op(ReLU, {g.op(MatMul, {g.typed(type, {8, 8}), g.typed(type, {8, 8})})});
        EXPECT_EQ(ways_of(g), type == dnnl_f16 ? "ggggggs" : "ggggggg");
    }
    builder_t int8;
    int8.op(MatMul, {dequantized(int8, dnnl_u8, {8, 8}), dequantized(int8, dnnl_s8, {8, 8})});
    EXPECT_EQ(ways_of(int8), "ggggggg");
}

TEST(Routing, StockGetsNarrowConvolutionsOnlyWithAWindowOnAmx) {
    for (const int64_t taps : {1, 3}) {
        const shape_t source = {1, 8, 8}, weights = {taps, 8, 8};
        builder_t bf16, int8, relaxed;
        bf16.windowed(Convolution, {bf16.typed(dnnl_bf16, source), bf16.typed(dnnl_bf16, weights)},
                      1);
        int8.windowed(Convolution,
                      {dequantized(int8, dnnl_u8, source), dequantized(int8, dnnl_s8, weights)}, 1);
        relaxed.settings.fpmath = dnnl_fpmath_mode_any;
        relaxed.windowed(Convolution, {relaxed.input(source), relaxed.input(weights)}, 1);
        EXPECT_EQ(ways_of(bf16), taps == 1 ? "ggggggg" : "gggggss");
        EXPECT_EQ(ways_of(int8), taps == 1 ? "ggggggg" : "gggggss");
        EXPECT_EQ(ways_of(relaxed), "ggggggg");
    }
}

TEST(Routing, AttentionIsAlwaysGrafts) {
    builder_t g;
    const auto operand = [&] { return g.typed(dnnl_f16, {2, 4, 16, 16}); };
    const size_t scores = g.op(MatMul, {operand(), operand()});
    const size_t masked =
        g.op(Select, {g.typed(dnnl_boolean, {2, 1, 1, 16}), g.typed(dnnl_f16, {1}), scores});
    g.op(MatMul, {g.softmax(masked), operand()});
    EXPECT_EQ(ways_of(g), "ggggggg");
    // Stock may have given each product a partition of its own.
    const graph_t graph = linked(g.file());
    for (const int product : {0, 3})
        EXPECT_EQ(route_of(granite_rapids, graph, {product}).way, route_t::way_t::graft);
}

TEST(Routing, CompressedWeightsAreAlwaysGrafts) {
    for (const data_type_t codes : {dnnl_u4, dnnl_s8})
        for (const data_type_t floats : {dnnl_f32, dnnl_bf16}) {
            builder_t g;
            g.settings.fpmath = dnnl_fpmath_mode_any;
            g.op(MatMul,
                 {g.typed(floats, {8, 64}), g.grouped(codes, {64, 8}, {32, 1}, no_type, floats)});
            EXPECT_EQ(ways_of(g), "ggggggg");
        }
}

TEST(Routing, BatchNormAndEightBitPoolingAreAlwaysGrafts) {
    builder_t norm, pool;
    const size_t parameter = norm.input({8});
    norm.op(BatchNormInference, {norm.input({2, 4, 8}), parameter, parameter, parameter, parameter},
            {{attr_t::epsilon, 1e-5F}});
    EXPECT_EQ(ways_of(norm), "ggggggg");
    const size_t pooled = pool.windowed(MaxPool, {dequantized(pool, dnnl_u8, {1, 4, 8})}, 1,
                                        {{attr_t::kernel, shape_t{2}}});
    pool.per_tensor(Quantize, pooled, dnnl_u8, 0.5F);
    EXPECT_EQ(ways_of(pool), "ggggggg");
}

TEST(Routing, StockGetsAnOpWithAnAttributeThatGraftDoesNotKnow) {
    builder_t g;
    g.op(ReLU, {g.input({8})});
    graph_file_t file = g.file();
    EXPECT_EQ(way_on(zen3, file), route_t::way_t::graft);
    file.ops[0].attributes[attr_t::alpha] = 0.5F;
    EXPECT_EQ(way_on(zen3, file), route_t::way_t::stock);
}

TEST(Routing, StockRunsEverythingUnderTheSyclRuntime) {
    builder_t g;
    g.op(ReLU, {g.linear(g.input({8, 8}), 8, 8)});
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    const cpu_t sycl = cpu_t::of(dnnl_cpu_isa_avx2, DNNL_RUNTIME_SYCL);
    const auto partitions = make_partitions(linked(g.file()), policy_t::fusion, sycl);
    ASSERT_EQ(partitions.size(), 1);
    EXPECT_EQ(partitions[0]->backend, "stock");
}

TEST(Routing, GraftStepsInWhateverStockThrowsAtCompile) {
    // With AMX stock goes first. This CPU's stock may well lack bf16, so the product is 8-bit.
    builder_t g;
    const size_t y = g.windowed(
        Convolution, {dequantized(g, dnnl_u8, {1, 8, 8}), dequantized(g, dnnl_s8, {3, 8, 8})}, 1);
    g.declare(y, {1, 6, 8});

    struct throwing_t final : compilable_t, backend_t {
        std::string_view name() const override { return "throwing"; }
        void claim(partitioner_t &partitioner) const override {
            for (const int group : partitioner.free_groups())
                partitioner.take({{group}}, *this, std::make_shared<throwing_t>());
        }
        std::shared_ptr<const executable_t> compile(const compile_request_t &) const override {
            call_stock(
                "compile", +[](int) -> dnnl_status_t { throw std::length_error("long"); }, 0);
            return nullptr;
        }
    };
    register_backend(std::make_shared<throwing_t>());
    const scoped_setting_t chosen("GRAFT_BACKENDS", "graft,throwing,stock");
    const auto partition =
        make_partitions(linked(g.file()), policy_t::fusion, sapphire_rapids).at(0);
    EXPECT_EQ(partition->backend, "throwing");

    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const std::vector sources = partition->graph.input_ports();
    auto inputs = pointers_to(sources);
    const logical_tensor_t *output = &g[y];
    const auto compiled = partition->compilable->compile({{inputs, {&output, 1}}, engine.get()});
    EXPECT_THAT(compiled->summaries().at(0).kernels, HasSubstr("convolution"));
}

std::string fault_of(const builder_t &g) {
    const graph_t graph = linked(g.file());
    const std::vector ports = graph.input_ports();
    auto inputs = pointers_to(ports);
    const refusal_t fault = known_fault_of_stock(graph, {{.inputs = inputs}});
    return fault == nullptr ? "" : fault;
}

// The guard against stock's faults must leave it the usual layers.
TEST(KnownFaults, ALinearLayerMayHaveABiasAndAResidual) {
    const auto fault_with = [](const shape_t &bias, const shape_t &residual) {
        builder_t g;
        const size_t y = g.op(MatMul, {g.input({2, 5, 8}), g.constant({8, 6}), g.constant(bias)});
        g.op(Add, {y, g.input(residual)});
        return fault_of(g);
    };
    for (const shape_t &residual : {shape_t{2, 5, 6}, {1, 1, 6}, {6}, {1}, {}})
        EXPECT_EQ(fault_with({6}, residual), "");
    EXPECT_THAT(fault_with({6}, {2, 1, 6}), HasSubstr("broadcast"));
    EXPECT_THAT(fault_with({1, 1, 6}, {2, 5, 6}), HasSubstr("bias"));
}

TEST(KnownFaults, AnEightBitConvolutionMayHaveScalesByOutputAndASignedResidual) {
    const auto fault_with = [](int64_t axis, data_type_t residual, data_type_t result) {
        builder_t g;
        const auto activation = [&](data_type_t type) {
            return g.per_tensor(Dequantize, g.typed(type, {1, 4, 2}), dnnl_f32, 0.5F);
        };
        const size_t weights = g.op(Dequantize, {g.constant({1, 2, 2}, {}, dnnl_s8)},
                                    {{attr_t::qtype, std::string("per_channel")},
                                     {attr_t::axis, axis},
                                     {attr_t::scales, std::vector{0.5F, 0.25F}}},
                                    dnnl_f32);
        const size_t y = g.windowed(Convolution, {activation(dnnl_u8), weights}, 1);
        g.per_tensor(Quantize, g.op(ReLU, {g.op(Add, {y, activation(residual)})}), result, 0.5F);
        return fault_of(g);
    };
    EXPECT_EQ(fault_with(-1, dnnl_u8, dnnl_u8), "");
    EXPECT_EQ(fault_with(2, dnnl_s8, dnnl_u8), "");
    EXPECT_THAT(fault_with(2, dnnl_u8, dnnl_s8), HasSubstr("residual"));
    EXPECT_THAT(fault_with(1, dnnl_u8, dnnl_u8), HasSubstr("whatever axis"));
}

} // namespace
} // namespace graft::test
