// Handing constants over, and invalidating one.
#include <atomic>
#include <cstdlib>

#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

std::atomic<int64_t> allocated_bytes = 0;

class Handover : public testing::Test {
protected:
    void TearDown() override { api::set_constant_tensor_cache(0); }

    runner_t runner_for(const builder_t &g, api::partition::policy policy = largest_partitions) {
        runner_t runner(g.file(), {.policy = policy, .stream = stream});
        runner.compile();
        return runner;
    }

    api::tensor tensor_of(const runner_t &runner, size_t id) const {
        return {api::logical_tensor(runner.storage(id).description()), engine,
                runner.storage(id).data()};
    }

    static std::vector<size_t> constants_of(const runner_t &runner) {
        std::vector<size_t> ids;
        for (const auto &[id, values] : runner.inputs())
            if (runner.storage(id).description().property == dnnl_graph_tensor_property_constant)
                ids.push_back(id);
        return ids;
    }

    /// Overwrites them afterwards, as the next user of their memory would.
    void hand_over(const runner_t &runner, const std::vector<size_t> &ids) const {
        std::vector<api::tensor> tensors;
        tensors.reserve(ids.size());
        for (const size_t id : ids)
            tensors.push_back(tensor_of(runner, id));
        hand_over_constants(runner.compiled(0), stream, tensors);
        for (const size_t id : ids)
            runner.set(id, {7});
    }

    /// `given` has the values that the constants had.
    static void expect_right_with(const builder_t &g, runner_t &runner,
                                  const harness::arrays_t &given) {
        harness::arrays_t inputs = runner.inputs();
        for (const size_t id : constants_of(runner))
            inputs[id] = given.at(id);
        runner.run();
        EXPECT_TRUE(within_bounds(g.file(), inputs, runner.results()));
    }

    dnnl::engine engine = api::make_engine_with_allocator(dnnl::engine::kind::cpu, 0,
                                                          {[](size_t size, size_t) {
                                                               allocated_bytes +=
                                                                   static_cast<int64_t>(size);
                                                               return std::malloc(size);
                                                           },
                                                           std::free});
    dnnl::stream stream = harness::default_stream(engine);
};

/// Each way in which a kernel reads a constant. Tensor 0 is the image.
builder_t model_with_constants(dnnl_fpmath_mode_t fpmath) {
    builder_t g;
    g.settings.fpmath = fpmath;
    size_t x = g.convolution(g.input({1, 6, 6, 32}), 32, 32, 3);
    const size_t vector = g.constant({32});
    x = g.op(BatchNormInference, {x, vector, g.constant({32}), g.constant({32}), g.constant({32})},
             {{attr_t::epsilon, 1e-3F}});
    x = g.op(Multiply, {g.gated_mlp(g.reshape(x, {-1, 32}), 32, 64), vector});
    const size_t tied = g.constant({32, 32});
    g.op(Tanh, {tied});
    x = g.op(MatMul, {x, tied});
    g.op(MatMul, {x, g.grouped(dnnl_u4, {32, 48}, {16, 1}, dnnl_u4)});
    g.op(MatMul, {x, g.slice(g.constant({40, 64}), 0, 8, 40)});
    return g;
}

TEST_F(Handover, TheCallersMemoryIsNeverReadAgain) {
    for (const int cache : {0, 1}) {
        for (const dnnl_fpmath_mode_t fpmath : {dnnl_fpmath_mode_strict, dnnl_fpmath_mode_tf32}) {
            api::set_constant_tensor_cache(cache);
            const builder_t g = model_with_constants(fpmath);
            runner_t runner = runner_for(g);
            ASSERT_EQ(runner.steps(), 1);
            const harness::arrays_t given = runner.inputs();
            runner.run();
            hand_over(runner, constants_of(runner));
            expect_right_with(g, runner, given);
            EXPECT_EQ(constant_cache_statistics().entries, 0);

            invalidate_constants();
            for (const int64_t side : {1, 40}) {
                runner.reshape(0, {2, side, side, 32});
                expect_right_with(g, runner, given);
            }
        }
    }
}

TEST_F(Handover, ConstantsMayGoOneAtATime) {
    const builder_t g = model_with_constants(dnnl_fpmath_mode_strict);
    runner_t runner = runner_for(g);
    const harness::arrays_t given = runner.inputs();
    for (const size_t id : constants_of(runner)) {
        hand_over(runner, {id});
        expect_right_with(g, runner, given);
    }
}

TEST_F(Handover, PackedWeightsAreHeldJustOnce) {
    builder_t g;
    g.linear(g.input({2, 512}), 512, 512);
    const runner_t runner = runner_for(g);
    const int64_t before = allocated_bytes;
    hand_over(runner, {1});
    EXPECT_NEAR(static_cast<double>(allocated_bytes - before), 1 << 20, 1024);
}

/// A lookup and a head on one table of [200, 128], in groups of so many if it is quantized.
builder_t tied_model(data_type_t type, int64_t group, dnnl_fpmath_mode_t fpmath) {
    builder_t g;
    g.settings.fpmath = fpmath;
    std::vector<size_t> table = {g.constant({200, 128}, {}, type)};
    if (group > 0) table.push_back(g.constant({200, 128 / group}));
    if (group > 0) table.push_back(g.constant({200, 128 / group}, {}, dnnl_u8));
    const auto values = [&] {
        if (group == 0) return table[0];
        return g.op(
            DynamicDequantize, table,
            {{attr_t::qtype, std::string("per_group")}, {attr_t::group_shape, shape_t{1, group}}},
            dnnl_f32);
    };
    const size_t rows = g.op(op_kind(graft_op_gather), {values(), g.typed(dnnl_s64, {40})});
    g.op(ReLU, {rows});
    g.op(MatMul, {rows, values()}, {{attr_t::transpose_b, true}});
    return g;
}

TEST_F(Handover, ATiedTableIsHeldJustAsTheHeadPacksIt) {
    constexpr std::pair<data_type_t, int64_t> tables[] = {
        {dnnl_f32, 0}, {dnnl_f16, 0}, {dnnl_s4, 32}, {dnnl_u8, 64}, {dnnl_s8, 128}};
    for (const auto &[type, group] : tables) {
        // Under `any`, f32 weights would be rounded on some CPUs.
        const builder_t g =
            tied_model(type, group, group > 0 ? dnnl_fpmath_mode_any : dnnl_fpmath_mode_strict);
        runner_t runner = runner_for(g);
        ASSERT_EQ(runner.steps(), 1);
        const harness::arrays_t given = runner.inputs();
        const int64_t before = allocated_bytes;
        hand_over(runner, constants_of(runner));
        EXPECT_LT(allocated_bytes - before, bytes_of(type, 200 * 128) * 3 / 2);
        expect_right_with(g, runner, given);
    }
}

TEST_F(Handover, MistakesAreNamedAndChangeNothing) {
    builder_t g;
    g.linear(g.input({2, 32}), 32, 32);
    runner_t runner = runner_for(g);
    const auto expect_refusal = [&](const std::vector<api::tensor> &tensors, const char *message) {
        EXPECT_EQ(status_of([&] { hand_over_constants(runner.compiled(0), stream, tensors); }),
                  dnnl_invalid_arguments);
        EXPECT_THAT(last_error(), HasSubstr(message));
    };
    expect_refusal({tensor_of(runner, 1), tensor_of(runner, 0)},
                   "input 0 was not compiled as a constant");
    expect_refusal({tensor_of(runner, 2)}, "has no input 2");
    expect_refusal({{api::logical_tensor(g[1]), engine, nullptr}}, "has no data");
    expect_refusal({api::tensor()}, "null pointer");
    runner.set(1, {0.5, -1});
    expect_right(g.file(), runner);

    hand_over(runner, {1});
    expect_refusal({tensor_of(runner, 1)}, "handed over already");
    runner.reshape(1, {16, 32});
    EXPECT_EQ(status_of([&] { runner.run(); }), dnnl_invalid_arguments);
    EXPECT_THAT(last_error(), HasSubstr("input 1 was handed over with another type, shape"));
}

TEST_F(Handover, ACompileThatNeedsThePlainFormSaysSo) {
    builder_t g;
    const size_t product = g.linear(g.input({1, 3, 32}), 32, 32);
    const size_t values = g.input({2, 32, 8});
    g.op(MatMul, {g.softmax(product), values});
    // Broadcast over the values, this is no attention, and so the constant is packed.
    runner_t runner = runner_for(g);
    hand_over(runner, {1});
    runner.run();
    runner.reshape(values, {1, 32, 8});
    EXPECT_EQ(status_of([&] { runner.run(); }), dnnl_unimplemented);
    EXPECT_THAT(last_error(), HasSubstr("kept only in packed form"));
}

TEST_F(Handover, StocksPartitionsDeclineIt) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "stock");
    builder_t g;
    g.linear(g.input({2, 32}), 32, 32);
    const runner_t runner = runner_for(g);
    EXPECT_EQ(status_of([&] { hand_over(runner, {1}); }), dnnl_unimplemented);
    EXPECT_THAT(last_error(), HasSubstr("stock runs this partition"));
}

TEST_F(Handover, InvalidatingOneTensorLeavesOtherModels) {
    for (const char *backends : {"graft", "stock"}) {
        const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
        api::set_constant_tensor_cache(1);
        builder_t g;
        g.linear(g.input({40, 256}), 256, 256);
        runner_t changed = runner_for(g);
        const scoped_setting_t grafts("GRAFT_BACKENDS", "graft");
        runner_t other = runner_for(g);
        changed.run();
        other.run();

        reinterpret_cast<float *>(changed.storage(1).data())[777] = 50;
        invalidate_constant(tensor_of(changed, 1));
        const uint64_t fills = constant_cache_statistics().fills;
        other.run();
        EXPECT_EQ(constant_cache_statistics().fills, fills);
        expect_right(g.file(), changed);
    }
    EXPECT_EQ(graft_invalidate_constant(nullptr), dnnl_invalid_arguments);
}

} // namespace
} // namespace graft::test
