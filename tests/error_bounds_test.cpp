// The checker itself: what it lets pass, and what it has to reject.
#include <cmath>

#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

using harness::arrays_t;

/// A graph with seeded inputs, on which a test plays a faulty backend.
struct trial_t {
    explicit trial_t(const builder_t &graph)
        : file(graph.file()), inputs(runner_t(file).inputs()) {}

    arrays_t right() const { return harness::evaluate(file.ops, inputs); }
    bool accepts(const arrays_t &results) const {
        return static_cast<bool>(within_bounds(file, inputs, results));
    }
    /// Whether the right results pass, once one element is replaced.
    bool accepts(size_t id, size_t element, double value) const {
        arrays_t results = right();
        results.at(id).values.at(element) = value;
        return accepts(results);
    }
    /// Whether the results pass that follow from rounding one input.
    bool accepts_rounding(size_t id, data_type_t type) const {
        arrays_t rounded = inputs;
        for (double &value : rounded.at(id).values)
            value = harness::rounded_to(type, value);
        return accepts(harness::evaluate(file.ops, rounded));
    }

    graph_file_t file;
    arrays_t inputs;
};

TEST(ErrorBounds, EachElementHasABoundOfItsOwn) {
    builder_t g;
    const size_t y = g.softmax(g.linear(g.input({3, 40}), 40, 7));
    const trial_t trial(g);
    const harness::bounded_t reference = harness::evaluate_with_bounds(trial.file, trial.inputs)[y];
    for (size_t i = 0; i < reference.exact.values.size(); ++i) {
        const double exact = reference.exact.values[i], bound = reference.bound.values[i];
        EXPECT_LT(bound, 5e-5 * exact);
        for (const double sign : {1, -1}) {
            EXPECT_TRUE(trial.accepts(y, i, exact + sign * 0.99 * bound));
            EXPECT_FALSE(trial.accepts(y, i, exact + sign * 1.01 * bound));
        }
    }
}

TEST(ErrorBounds, AnUnrelatedBf16BranchLoosensNothing) {
    builder_t g;
    const size_t x = g.input({50}), wide = g.op(Tanh, {x});
    const size_t narrow = g.op(Tanh, {g.op(TypeCast, {x}, {}, dnnl_bf16)});
    const size_t widened = g.op(TypeCast, {narrow}, {}, dnnl_f32);
    const trial_t trial(g);
    const arrays_t right = trial.right();
    EXPECT_FALSE(trial.accepts(wide, 0, right.at(wide).values[0] * (1 + 1e-5)));
    EXPECT_TRUE(trial.accepts(widened, 0, right.at(widened).values[0] * (1 + 1e-3)));
    EXPECT_EQ(harness::tolerance_for(trial.file, g[wide], right.at(wide)), 2e-5);
    EXPECT_EQ(harness::tolerance_for(trial.file, g[widened], right.at(widened)), 1.6e-2);
}

TEST(ErrorBounds, AProductMayNeitherDropATermNorNarrowAnOperand) {
    for (const int64_t depth : {3, 64, 1024}) {
        builder_t g;
        const size_t x = g.input({4, depth}), weights = g.input({depth, 16});
        g.op(MatMul, {x, weights});
        const trial_t trial(g);
        EXPECT_TRUE(trial.accepts(trial.right()));
        EXPECT_FALSE(trial.accepts_rounding(x, dnnl_bf16));
        EXPECT_FALSE(trial.accepts_rounding(weights, dnnl_f16));
        arrays_t dropped = trial.inputs;
        dropped.at(x).values.back() = 0;
        EXPECT_FALSE(trial.accepts(harness::evaluate(trial.file.ops, dropped)));
    }
}

TEST(ErrorBounds, TheyStayTightThroughManyLayers) {
    builder_t g;
    const size_t x = g.input({4, 64});
    size_t y = x;
    for (int layer = 0; layer < 6; ++layer)
        y = g.op(Tanh, {g.linear(y, 64, 64)});
    EXPECT_FALSE(trial_t(g).accepts_rounding(x, dnnl_bf16));
}

TEST(ErrorBounds, ASumThatCancelsIsJudgedByItsTerms) {
    builder_t g;
    const size_t x = g.input({2, 3}), sums = g.reduce(ReduceSum, x);
    trial_t trial(g);
    trial.inputs.at(x).values = {1e6, 0x1p-6, -1e6, 0, 0x1p-6, 0};
    EXPECT_TRUE(trial.accepts(sums, 0, 0));
    EXPECT_FALSE(trial.accepts(sums, 1, 0x1p-6 + 1e-7));
}

TEST(ErrorBounds, ACodeFlipsOnlyAtABoundary) {
    builder_t g;
    const size_t x = g.input({2}), codes = g.per_tensor(Quantize, g.op(Square, {x}), dnnl_u8, 0.5F);
    trial_t trial(g);
    trial.inputs.at(x).values = {1.5, 1.25}; // 4.5 and 3.125 steps.
    EXPECT_TRUE(trial.accepts(codes, 0, 5));
    EXPECT_FALSE(trial.accepts(codes, 0, 6));
    EXPECT_FALSE(trial.accepts(codes, 1, 4));
}

TEST(ErrorBounds, NanAndInfinityMatchExactlyAndCopiesAreExact) {
    builder_t g;
    const size_t x = g.typed(dnnl_bf16, {3}), y = g.reshape(x, {1, 3});
    trial_t trial(g);
    trial.inputs.at(x).values = {NAN, HUGE_VAL, 1};
    EXPECT_TRUE(trial.accepts(trial.right()));
    EXPECT_FALSE(trial.accepts(y, 0, 0));
    EXPECT_FALSE(trial.accepts(y, 1, -HUGE_VAL));
    EXPECT_FALSE(trial.accepts(y, 2, NAN));
    EXPECT_FALSE(trial.accepts(y, 2, 1 + 1e-9));
    EXPECT_FALSE(trial.accepts({}));
    EXPECT_FALSE(trial.accepts({{y, trial.inputs.at(x)}}));
}

TEST(ErrorBounds, OnlyARelaxedModeLetsAProductRoundItsSourceToBf16) {
    for (const dnnl_fpmath_mode_t mode :
         {dnnl_fpmath_mode_strict, dnnl_fpmath_mode_tf32, dnnl_fpmath_mode_any}) {
        builder_t g;
        g.settings.fpmath = mode;
        const size_t x = g.input({8, 64}), other = g.input({8, 64}), third = g.input({8, 64});
        g.op(MatMul, {x, g.grouped(dnnl_s4, {64, 16}, {32, 1}, no_type)});
        g.linear(other, 64, 16);
        g.op(Tanh, {third});
        const trial_t trial(g);
        EXPECT_EQ(trial.accepts_rounding(x, dnnl_bf16), mode == dnnl_fpmath_mode_any);
        EXPECT_EQ(trial.accepts_rounding(other, dnnl_bf16), mode == dnnl_fpmath_mode_any);
        EXPECT_FALSE(trial.accepts_rounding(third, dnnl_bf16));
    }
}

// Stock's fused ReLU writes -0 where Graft's writes +0.
TEST(ErrorBounds, EightBitFloatsAreComparedInStepsFromZero) {
    for (const data_type_t type : {dnnl_f8_e4m3, dnnl_f8_e5m2}) {
        const std::array<uint8_t, 4> bytes = {0x00, 0x80, 0x03, 0x83};
        logical_tensor_t description = byte_vector(std::ssize(bytes));
        description.data_type = type;
        const harness::storage_t storage(description, false);
        std::ranges::copy(std::as_bytes(std::span(bytes)), storage.data());
        EXPECT_EQ(storage.read().values, (std::vector<double>{0, 0, 3, -3}));
    }
}

} // namespace
} // namespace graft::test
