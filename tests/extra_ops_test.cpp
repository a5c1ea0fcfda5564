// The ops and types that oneDNN lacks.
#include "graph/names.hpp"
#include "graph/op_classes.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

constexpr std::array every_whole_byte_type = {dnnl_f32, dnnl_bf16, dnnl_f16, dnnl_s64,
                                              dnnl_s32, dnnl_s8,   dnnl_u8,  dnnl_boolean};

size_t padded(builder_t &g, size_t x, const shape_t &before, const shape_t &after,
              float value = 0) {
    return g.op(
        ops::Pad, {x},
        {{attr_t::pads_begin, before}, {attr_t::pads_end, after}, {extra_attr::value, value}});
}

size_t expanded(builder_t &g, size_t x, const shape_t &shape) {
    return g.op(ops::Expand, {x}, {{attr_t::shape, shape}});
}

TEST(ExtraOps, ElementsMoveAlikeInEveryType) {
    for (const data_type_t type : every_whole_byte_type) {
        SCOPED_TRACE(name_of(type));
        builder_t g;
        const size_t x = g.input({5, 3, 37}, {1, 200, 5}, type);
        g.op(ops::Slice, {x},
             {{extra_attr::starts, shape_t{1, -2}}, {extra_attr::ends, shape_t{-1, INT64_MAX}}});
        g.slice(g.typed(type, {4, 70}), -1, 3, 69, 4);
        g.split(g.typed(type, {6, 35}), 3,
                {{attr_t::axis, int64_t{1}}, {attr_t::sizes, shape_t{2, 0, 33}}});
        g.split(g.typed(type, {6, 35}), 2, {});
        expanded(g, g.typed(type, {3, 1, 1}), {2, -1, 5, 19});
        padded(g, x, {0, 2, 1}, {1, 0, 30}, 3);
        g.op(ops::Gather, {x, g.typed(dnnl_s64, {2, 4})}, {{attr_t::axis, int64_t{-1}}});
        g.op(ops::Gather, {g.typed(type, {50, 33}), g.input({3, 7}, {1, 3}, dnnl_s32)});
        g.op(ops::SliceUpdate, {x, g.typed(type, {5, 3, 4}), g.typed(dnnl_s32, {})},
             {{attr_t::axis, int64_t{-1}}});
        expect_right_every_way(g);
    }
}

TEST(ExtraOps, AnEmbeddingDequantizesJustItsRows) {
    for (const data_type_t codes : {dnnl_u4, dnnl_s4, dnnl_u8, dnnl_s8}) {
        for (const auto &[group, zeros] :
             {std::pair{shape_t{1, 32}, codes}, {{1, 96}, no_type}, {{5, 3}, dnnl_s8}}) {
            builder_t g;
            const size_t table = g.grouped(codes, {45, 96}, group, zeros);
            g.op(ops::Gather, {table, g.input({3, 7}, {1, 3}, dnnl_s32)});
            EXPECT_EQ(kernels_of(g), "embedding");
            expect_right_every_way(g);
        }
    }
    builder_t g;
    g.op(ops::Gather, {g.constant({45, 37}, {1, 50}, dnnl_bf16), g.typed(dnnl_s64, {})});
    g.op(ops::Gather, {g.grouped(dnnl_u8, {9, 32}, {1, 32}, no_type), g.typed(dnnl_s64, {0})});
    g.op(ops::Gather, {g.grouped(dnnl_u4, {9, 33}, {1, 11}, dnnl_u4), g.typed(dnnl_s64, {900})});
    expect_right_every_way(g);
}

TEST(ExtraOps, KeysAreAppendedToACache) {
    for (const int64_t count : {0, 1, 7, 300}) {
        builder_t g;
        const size_t keys = g.input({2, 3, count, 33}, {count * 99, 33, 99, 1});
        g.op(ops::SliceUpdate, {g.input({2, 3, 300, 33}), keys, g.typed(dnnl_s64, {1})},
             {{attr_t::axis, int64_t{2}}});
        expect_right_every_way(g);
    }
}

TEST(ExtraOps, ABadStartIsReported) {
    builder_t g;
    const size_t start = g.typed(dnnl_s64, {});
    g.op(ops::SliceUpdate, {g.input({10, 4}), g.input({3, 4}), start});
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    runner_t runner(g.file(), {.guarded = true, .stream = dnnl::stream(engine)});
    expect_right(g.file(), runner, {[&](const runner_t &own) { own.set(start, {7}); }});
    for (const double index : {8.0, -1.0, 0x1p32}) {
        runner.set(start, {index});
        EXPECT_EQ(status_of([&] { runner.run(); }), dnnl_invalid_arguments);
        EXPECT_THAT(graft_last_error(), HasSubstr("for 3 elements on an axis of length 10"));
    }
}

TEST(ExtraOps, SlicesMayReachPastTheEndsAndComeOutEmpty) {
    builder_t g;
    const size_t x = g.input({7, 9});
    for (const auto &[start, end, stride] : {std::array<int64_t, 3>{INT64_MIN, INT64_MAX, 1},
                                             {-100, 3, 2},
                                             {5, 2, 1},
                                             {9, 20, 1},
                                             {2, 9, INT64_MAX}})
        g.op(Tanh, {g.slice(x, 1, start, end, stride)});
    padded(g, g.slice(x, 0, 3, 3), {1, 1}, {0, 0}, -HUGE_VALF);
    g.op(ops::Gather, {x, g.typed(dnnl_s32, {})});
    g.op(ops::Gather, {x, g.typed(dnnl_s32, {0})});
    expect_right_every_way(g);
}

TEST(ExtraOps, ViewsCostNothing) {
    builder_t fused_projection;
    {
        builder_t &g = fused_projection;
        const auto qkv = g.split(g.input({2, 20, 48}), 3, {{attr_t::axis, int64_t{-1}}});
        const size_t scores = g.op(MatMul, {qkv[0], qkv[1]}, {{attr_t::transpose_b, true}});
        g.op(MatMul, {g.softmax(scores), qkv[2]});
    }
    EXPECT_EQ(kernels_of(fused_projection), "attention");
    expect_right_every_way(fused_projection);

    builder_t shifted;
    {
        builder_t &g = shifted;
        const size_t x = g.input({9, 40});
        const size_t difference = g.op(Subtract, {g.slice(x, 1, 1, 40), g.slice(x, 1, 0, -1)});
        g.op(Multiply, {difference, expanded(g, g.input({9, 1}), {9, 39})});
    }
    EXPECT_EQ(kernels_of(shifted), "rows");
    expect_right_every_way(shifted);

    builder_t weights;
    weights.op(MatMul,
               {weights.input({5, 30}), weights.slice(weights.constant({64, 100}), 0, 4, 64, 2)});
    EXPECT_EQ(kernels_of(weights), "matmul");
    expect_right_every_way(weights);
}

TEST(ExtraOps, AKernelWritesStraightIntoItsPadding) {
    builder_t g;
    padded(g, g.linear(g.input({7, 16}), 16, 40), {0, 3}, {0, 0}, 1.5F);
    // The one copy is that of the value.
    EXPECT_EQ(kernels_of(g), "matmul,copy");
    expect_right_every_way(g);
}

TEST(ExtraOps, ARepeatedPartOfATemporaryIsNotTakenForAllOfIt) {
    builder_t g;
    const size_t row = g.slice(g.op(Tanh, {g.input({4, 8})}), 0, 1, 2);
    g[g.reshape(expanded(g, row, {4, 8}), {4, 2, 4})].layout_type = dnnl_graph_layout_type_any;
    expect_right_every_way(g);
}

TEST(ExtraOps, ComparisonsHoldForEveryPairOfExtremes) {
    for (const data_type_t type : {dnnl_f32, dnnl_s32, dnnl_s64}) {
        std::vector<double> values = {0, 1, -1, 0x1p24 + 1, 0x1p24, -0x1p31};
        if (type == dnnl_s64) values.insert(values.end(), {0x1p32, 0x1p40 + 1, 0x1p40});
        if (type == dnnl_f32) values = extreme_values();
        builder_t g;
        const size_t x = g.typed(type, {std::ssize(values), 1});
        const size_t y = g.typed(type, {std::ssize(values)});
        for (const op_definition_t &definition : op_definitions())
            if (ops::comparisons.has(definition.kind)) g.op(definition.kind, {x, y});
        expect_right_every_way(g, {[&](const runner_t &runner) {
                                   runner.set(x, values);
                                   runner.set(y, values);
                               }});
    }
}

TEST(ExtraOps, AnyByteButZeroIsTrue) {
    builder_t g;
    const size_t x = g.typed(dnnl_boolean, {4, 1});
    const size_t y = g.typed(dnnl_boolean, {67});
    g.op(op_kind(graft_op_logical_and), {x, y});
    g.op(op_kind(graft_op_logical_or), {x, g.op(op_kind(graft_op_logical_not), {y})});
    expect_right_every_way(g, {[&](const runner_t &runner) {
                               runner.set(x, {0, 1, 2, 255});
                               runner.set(y, {128, 0, 1});
                           }});
}

TEST(ExtraOps, IntegerArithmeticIsExact) {
    for (const data_type_t type : {dnnl_s32, dnnl_s64}) {
        builder_t g;
        const size_t x = g.input({3, 700}, {1, 3}, type);
        const size_t y = g.typed(type, {700});
        for (const kind_t kind : {Add, Subtract, Multiply, Maximum, Minimum})
            g.op(kind, {x, y});
        g.op(Select, {g.typed(dnnl_boolean, {3, 1}), x, y});
        g.op(Concat, {g.reshape(g.transpose(x, {1, 0}), {-1}), y}, {{attr_t::axis, int64_t{0}}});
        const double large = type == dnnl_s64 ? 0x1p45 + 1 : 0x1p25 + 1;
        expect_right_every_way(
            g, {[&](const runner_t &runner) { runner.set(x, {large, -large, 3, 0, -1}); }});
    }
}

TEST(ExtraOps, CastsTruncateAndSaturate) {
    for (const data_type_t from : {dnnl_f32, dnnl_bf16, dnnl_s64, dnnl_s32}) {
        builder_t g;
        const size_t x = g.typed(from, {301});
        for (const data_type_t to : {dnnl_s64, dnnl_s32, dnnl_boolean, dnnl_f32, dnnl_f16})
            if (to != from && !(is_float(from) && is_float(to))) g.op(TypeCast, {x}, {}, to);
        g.op(TypeCast, {g.typed(dnnl_boolean, {9})}, {}, from);
        std::vector<double> values = {0, 1, -1, 0.5, -2.75, 1000};
        if (is_float(from)) values.insert(values.end(), {NAN, HUGE_VAL, -HUGE_VAL, 3e9, -1e30});
        expect_right_every_way(g, {[&](const runner_t &runner) { runner.set(x, values); }});
    }
}

TEST(ExtraOps, AMaskOfComparisonsRunsInsideAttention) {
    builder_t g;
    const shape_t shape = {1, 2, 100, 16};
    const size_t scores =
        g.op(MatMul, {g.input(shape), g.input(shape)}, {{attr_t::transpose_b, true}});
    const size_t row = g.op(GenIndex, {scores}, {{attr_t::axis, int64_t{2}}});
    const size_t col = g.op(GenIndex, {scores}, {{attr_t::axis, int64_t{3}}});
    const size_t is_past = g.op(op_kind(graft_op_less_equal), {col, row});
    const size_t is_first = g.op(op_kind(graft_op_equal), {col, g.typed(dnnl_s32, {1})});
    const size_t is_kept = g.op(op_kind(graft_op_logical_or), {is_past, is_first});
    g.op(MatMul, {g.softmax(g.op(Select, {is_kept, scores, g.input({1})})), g.input(shape)});
    EXPECT_EQ(kernels_of(g), "attention");
    expect_right_every_way(g);
}

TEST(ExtraOps, LargeTensorsAreSharedOut) {
    const scoped_threads_t scoped(4);
    builder_t g;
    const size_t ids = g.typed(dnnl_s64, {300, 301});
    g.op(Add, {ids, ids});
    g.op(ops::Gather, {g.input({20, 4001}), g.typed(dnnl_s32, {50})});
    EXPECT_THAT(log_of(g), testing::AllOf(HasSubstr("/4 "), Not(HasSubstr("/1 "))));
    expect_right_every_way(g);
}

TEST(ExtraOps, TheyShareAGraphWithStock) {
    builder_t g;
    g.op(ReLU,
         {g.slice(g.left_to_stock(padded(g, g.input({2, 10, 8}), {0, 1, 0}, {0, 1, 0})), 2, 1, 6)});
    EXPECT_EQ(partitions_of(g), "Pad | ReLUBackward | Slice+ReLU");
    EXPECT_NO_THROW(runner_t(g.file()).run());
    const scoped_setting_t alone("GRAFT_BACKENDS", "stock");
    EXPECT_EQ(partitions_of(g), "!Pad | ReLUBackward | !Slice | ReLU");
}

TEST(ExtraOps, ABadIndexIsReported) {
    builder_t g;
    const size_t ids = g.typed(dnnl_s64, {3});
    g.op(ops::Gather, {g.input({10, 4}), ids});
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    runner_t runner(g.file(), {.guarded = true, .stream = dnnl::stream(engine)});
    expect_right(g.file(), runner, {[&](const runner_t &own) { own.set(ids, {-10, 9, -1}); }});
    for (const double index : {10.0, -11.0, 0x1p32}) {
        runner.set(ids, {0, index, 1});
        EXPECT_EQ(status_of([&] { runner.run(); }), dnnl_invalid_arguments);
        EXPECT_THAT(graft_last_error(), HasSubstr("for an axis of length 10"));
    }
}

TEST(ExtraOps, MistakesAreNamed) {
    struct mistake_t {
        std::function<void(builder_t &, size_t)> build;
        dnnl_status_t status;
        const char *message;
    };
    const attributes_t two_starts = {{extra_attr::starts, shape_t{0, 0}},
                                     {extra_attr::ends, shape_t{1}}};
    const mistake_t mistakes[] = {
        {[](builder_t &g, size_t x) { g.op(ops::Slice, {x}); }, dnnl_invalid_graph_op,
         "lacks the attribute starts"},
        {[](builder_t &g, size_t x) { g.op(ops::Gather, {x}); }, dnnl_invalid_graph_op,
         "has these: src, indices"},
        {[](builder_t &g, size_t x) { g.op(ops::Gather, {x, x}); }, dnnl_invalid_graph_op,
         "not make f32 of f32, f32"},
        {[](builder_t &g, size_t x) { g.split(x, 2, {{attr_t::alpha, 1.0F}}); },
         dnnl_invalid_graph_op, "no attribute alpha"},
        {[](builder_t &g, size_t x) { g.split(x, 2, {{attr_t::sizes, std::vector{1.0F}}}); },
         dnnl_invalid_graph_op, "of type s64[]"},
        {[](builder_t &g, size_t x) { g.op(static_cast<kind_t>(graft_op_slice + 100), {x}); },
         dnnl_invalid_graph_op, "no kind of op"},
        {[&](builder_t &g, size_t x) { g.op(ops::Slice, {x}, two_starts); }, dnnl_invalid_shape,
         "ends has 1 values for 2"},
        {[](builder_t &g, size_t x) { g.slice(x, 2, 0, 1); }, dnnl_invalid_shape, "has no axis 2"},
        {[](builder_t &g, size_t x) { g.slice(x, 0, 3, 0, -1); }, dnnl_invalid_shape,
         "has to be positive"},
        {[](builder_t &g, size_t x) { g.split(x, 3, {}); }, dnnl_invalid_shape,
         "do not add up to 4"},
        {[](builder_t &g, size_t x) {
             g.split(x, 2, {{attr_t::sizes, shape_t{INT64_MAX, INT64_MAX}}});
         },
         dnnl_invalid_shape, "do not add up"},
        {[](builder_t &g, size_t x) { expanded(g, x, {5, 6}); }, dnnl_invalid_shape,
         "cannot expand [4,6]"},
        {[](builder_t &g, size_t x) { expanded(g, x, {-3, 4, 6}); }, dnnl_invalid_shape,
         "negative dim"},
        {[](builder_t &g, size_t x) { padded(g, x, {0, -1}, {0, 0}); }, dnnl_invalid_shape,
         "a pad is negative"},
        {[](builder_t &g, size_t x) { padded(g, x, {0, INT64_MAX}, {0, INT64_MAX}); },
         dnnl_invalid_shape, "too large"}};
    for (const auto &[build, status, message] : mistakes) {
        builder_t g;
        build(g, g.input({4, 6}));
        EXPECT_EQ(status_of([&] { runner_t(g.file()).compile(); }), status) << message;
        EXPECT_THAT(graft_last_error(), HasSubstr(message));
    }
}

} // namespace
} // namespace graft::test
