#include "base/failure.hpp"
#include "graph/names.hpp"
#include "graph/op_classes.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

const std::vector<std::pair<kind_t, attributes_t>> &unary_ops() {
    static const std::vector<std::pair<kind_t, attributes_t>> ops = {
        {Abs, {}},
        {Clamp, {{attr_t::min, -0.5F}, {attr_t::max, 6.0F}}},
        {Elu, {{attr_t::alpha, 1.5F}}},
        {Exp, {}},
        {GELU, {}},
        {GELU, {{attr_t::mode, std::string("gelu_tanh")}}},
        {HardSigmoid, {{attr_t::alpha, 0.25F}, {attr_t::beta, 0.5F}}},
        {HardSwish, {}},
        {LeakyReLU, {{attr_t::alpha, 0.1F}}},
        {Log, {}},
        {Mish, {}},
        {Pow, {{attr_t::beta, 3.0F}}},
        {Pow, {{attr_t::beta, -2.0F}}},
        {Pow, {{attr_t::beta, 1.0F}}},
        {Pow, {{attr_t::beta, 0.7F}}},
        {Reciprocal, {}},
        {ReLU, {}},
        {Round, {}},
        {Sigmoid, {}},
        {SoftPlus, {}},
        {SoftPlus, {{attr_t::beta, -2.0F}}},
        {Sqrt, {}},
        {Square, {}},
        {Tanh, {}},
        {ops::Sin, {}},
        {ops::Cos, {}},
        {op_kind(graft_op_erf), {}}};
    return ops;
}

constexpr std::array binary_kinds = {Add,     Subtract,          Multiply,     Divide, Maximum,
                                     Minimum, SquaredDifference, GreaterEqual, PReLU};

TEST(Elementwise, UnaryOpsHoldAtEveryMagnitude) {
    std::vector<double> values = extreme_values();
    for (int step = -1500; step <= 1500; ++step)
        values.push_back(step / 128.0 + 1e-3);
    for (const auto &[kind, attributes] : unary_ops()) {
        SCOPED_TRACE(name_of(kind));
        builder_t g;
        const size_t x = g.input({std::ssize(values)});
        g.op(kind, {x}, attributes);
        // Far to the left GELU is next to nothing, and only that counts.
        const double floor = kind == GELU ? 1e-8 : kind == HardSigmoid ? 1e-7 : 1e-36;
        expect_right_every_way(
            g, {[&](const runner_t &runner) { runner.set(x, values); }, 3e-6, floor});
    }
}

TEST(Elementwise, BinaryOpsHoldForEveryPairOfExtremes) {
    const std::vector<double> values = extreme_values();
    for (const kind_t kind : binary_kinds) {
        SCOPED_TRACE(name_of(kind));
        builder_t g;
        const size_t x = g.input({std::ssize(values), std::ssize(values)}),
                     y = g.input({std::ssize(values), 1});
        g.op(kind, {x, y});
        const auto prepare = [&](const runner_t &runner) {
            runner.set(x, values);
            runner.set(y, values);
        };
        expect_right_every_way(g, {prepare, 3e-7});
    }
}

TEST(Elementwise, EveryLengthAroundTheVectorAndTheBlock) {
    for (const int64_t length :
         {1, 2, 3, 4, 5, 7, 8, 9, 15, 17, 31, 32, 33, 63, 65, 1023, 1025, 2049, 70'001}) {
        builder_t g;
        g.op(Tanh, {g.op(Add, {g.input({length}), g.input({length})})});
        expect_right_every_way(g);
    }
}

TEST(Elementwise, BroadcastsAlongAnyAxes) {
    const std::vector<shape_t> shapes = {{},        {1},        {37},      {5, 1},    {5, 37},
                                         {3, 1, 1}, {3, 1, 37}, {3, 5, 1}, {3, 5, 37}};
    for (const shape_t &first : shapes)
        for (const shape_t &second : shapes) {
            builder_t g;
            g.op(Subtract, {g.op(Exp, {g.input(first)}), g.input(second)});
            expect_right_every_way(g);
        }
}

TEST(Elementwise, PairsElementsByIndexWhateverTheStrides) {
    const std::vector<shape_t> layouts = {
        {2660, 70, 1}, {1, 3, 114}, {2660, 1, 38}, {6000, 150, 2}};
    for (const shape_t &first : layouts)
        for (const shape_t &second : {layouts[0], layouts[1], shape_t{0, 1, 0}})
            for (const shape_t &result : layouts) {
                builder_t g;
                g.declare(
                    g.op(Subtract, {g.input({3, 38, 70}, first), g.input({3, 38, 70}, second)}),
                    {3, 38, 70}, result);
                expect_right_every_way(g);
            }
}

TEST(Elementwise, PerChannelOperandsFollowTheDataFormat) {
    for (const kind_t kind : {BiasAdd, PReLU})
        for (const char *format : {"NCX", "NXC"}) {
            builder_t g;
            g.op(kind, {g.input({2, 9, 9, 9}), g.op(Abs, {g.input({9})})},
                 {{attr_t::data_format, std::string(format)}});
            expect_right_every_way(g);
        }
}

TEST(Elementwise, SelectTakesAnyByteForTrueAndLeaksNoNan) {
    builder_t g;
    const size_t condition = g.typed(dnnl_boolean, {4, 19}), unselected = g.input({4, 19});
    g.op(Select, {condition, g.input({19}), unselected});
    expect_right_every_way(g, {.prepare = [&](const runner_t &runner) {
                               runner.set(condition, {1, 0, 255, 2});
                               runner.set(unselected, {NAN, 5, NAN, NAN});
                           }});
}

TEST(Elementwise, IndicesAreExactIntegers) {
    builder_t g;
    const size_t x = g.input({2, 5, 1100}), shift = g.host_scalar(dnnl_s32);
    const auto shifted = [&](int64_t axis) {
        return g.op(Add, {g.op(GenIndex, {x}, {{attr_t::axis, axis}}), shift});
    };
    const size_t rows = shifted(1);
    g.op(GreaterEqual, {rows, shifted(-1)});
    g.op(Subtract, {rows, shifted(0)});
    expect_right_every_way(
        g, {.prepare = [&](const runner_t &runner) { runner.set(shift, {1 << 30}); }});
}

TEST(Elementwise, ALongChainIsOneKernelAndRunsInPlace) {
    builder_t g;
    const size_t x = g.input({30, 100});
    size_t y = x;
    for (int link = 0; link < 10; ++link)
        y = g.op(Tanh, {g.op(Add, {y, x})});
    EXPECT_EQ(kernels_of(g), "rows");
    runner_t runner(g.file(), {.in_place = true});
    expect_right(g.file(), runner);
    EXPECT_EQ(runner.aliased(), std::vector{std::pair(x, y)});
}

TEST(Elementwise, AnInputThatIsReadLaterIsNotOverwrittenByAnEarlierResult) {
    builder_t g;
    const size_t x = g.input({30, 100}), early = g.op(Exp, {x});
    g.op(End, {early});
    g.op(Add, {early, x});
    expect_right_every_way(g);
}

TEST(Elementwise, ConstantsAreNeverOfferedInPlace) {
    builder_t g;
    g.op(ReLU, {g.constant({64})});
    runner_t runner(g.file());
    runner.compile();
    EXPECT_TRUE(runner.compiled(0).get_inplace_ports().empty());
}

TEST(Elementwise, LayoutAnyKeepsChannelsLast) {
    builder_t g;
    const size_t y = g.op(ReLU, {g.input({2, 3, 4, 5}, {60, 1, 15, 3})});
    g[y].layout_type = dnnl_graph_layout_type_any;
    runner_t runner(g.file());
    expect_right(g.file(), runner);
    EXPECT_EQ(strides_of(runner.storage(y).description()), (dims_t{60, 1, 15, 3}));
}

} // namespace
} // namespace graft::test
