#include "patterns/matcher.hpp"

#include "patterns/search.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

graph_t linked(const builder_t &g) {
    std::vector<std::shared_ptr<const op_t>> ops;
    for (const op_t &op : g.file().ops)
        ops.push_back(std::make_shared<op_t>(op));
    return graph_t::link(ops, {});
}

struct outcome_t {
    std::vector<int> nodes;
    std::optional<size_t> x; ///< The tensor captured as "x".
    std::string reason;
};

/// At the last op.
outcome_t find(const formula_t &formula, const builder_t &g) {
    const graph_t graph = linked(g);
    outcome_t outcome;
    const auto miss = search(graph, std::vector(graph.nodes.size(), true), formula,
                             graph.node_count() - 1, [&](const match_t &match) {
                                 outcome.nodes.assign(match.nodes.begin(), match.nodes.end());
                                 if (match.value("x") >= 0)
                                     outcome.x = graph.values[match.value("x")].declared.id;
                                 return refusal_t{};
                             });
    if (miss) outcome.reason = miss->reason;
    return outcome;
}

TEST(Matcher, SwapsTheOperandsOfCommutativeOpsOnly) {
    for (const kind_t kind : {Multiply, Divide}) {
        builder_t g;
        const size_t x = g.input({4});
        g.op(kind, {x, g.op(Sigmoid, {x})});
        const outcome_t outcome = find(op({Multiply, Divide}, op(Sigmoid, any("x")), any("x")), g);
        EXPECT_EQ(outcome.x, kind == Multiply ? std::optional(x) : std::nullopt);
    }
}

TEST(Matcher, ANameStandsForOneValue) {
    builder_t g;
    g.op(Multiply, {g.op(Sigmoid, {g.input({4})}), g.input({4})});
    EXPECT_EQ(find(op(Multiply, op(Sigmoid, any("x")), any("x")), g).reason,
              "an operand that the pattern shares differs");
}

TEST(Matcher, AnOptionalPartIsLeftOutIfOthersNeedIt) {
    for (const bool is_shared : {false, true}) {
        builder_t g;
        const size_t x = g.input({4}), magnitude = g.op(Abs, {x});
        if (is_shared) g.op(End, {magnitude});
        g.op(Sqrt, {magnitude});
        EXPECT_EQ(find(op(Sqrt, maybe(Abs, any("x"))), g).x, is_shared ? magnitude : x);
    }
}

TEST(Matcher, BacktracksIntoALaterAlternative) {
    builder_t g;
    const size_t x = g.input({4});
    g.op(Subtract, {g.op(Exp, {x}), x});
    EXPECT_EQ(find(op(Subtract, one_of(any("x"), op(Exp, any("x"))), any("x")), g).nodes,
              (std::vector{0, 1}));
}

TEST(Matcher, AChainTakesTheOpsThatDependOnItsSourceAndNoOthers) {
    builder_t g;
    const size_t product = g.linear(g.input({4, 4}), 4, 4), side = g.op(Sigmoid, {g.input({4})});
    g.op(Sqrt, {g.op(Multiply, {g.op(Multiply, {g.op(Sigmoid, {product}), product}), side})});
    EXPECT_EQ(find(op(Sqrt, chain({Sigmoid, Multiply}, op(MatMul))), g).nodes,
              (std::vector{0, 2, 3, 4, 5}));
    EXPECT_THAT(find(op(Sqrt, chain(Multiply, op(MatMul))), g).reason,
                HasSubstr("also needed outside"));
}

TEST(Matcher, AnInnerValueIsNoOuterOperand) {
    builder_t g;
    const size_t inner = g.op(Exp, {g.input({4})});
    g.op(Subtract, {inner, inner});
    EXPECT_THAT(find(op(Subtract, op(Exp), any()), g).reason, HasSubstr("also an outer operand"));
}

TEST(Groups, RefuseACycleThatOnlyAnEarlierMergeMakes) {
    // 0 feeds 3, and 1 feeds 2.
    builder_t g;
    const size_t first = g.op(Exp, {g.input({4})}), second = g.op(Exp, {g.input({4})});
    g.op(Exp, {second});
    g.op(Exp, {first});
    const graph_t graph = linked(g);
    groups_t groups(graph);
    EXPECT_EQ(groups.obstacle(std::array{1, 3}), nullptr);
    groups.merge(std::array{0, 2});
    EXPECT_EQ(groups.in_order(), (std::vector{1, 0, 3}));
    EXPECT_THAT(groups.obstacle(std::array{1, 3}), HasSubstr("both feeds it and depends on it"));
}

TEST(Matcher, JudgesANumberOfMatchesLinearInTheGraph) {
    const auto judgements = [](int layers) {
        builder_t g;
        size_t x = g.input({2, 8});
        for (int layer = 0; layer < layers; ++layer)
            x = g.op(Add, {g.gated_mlp(g.op(Tanh, {x}), 8, 8), x});
        const graph_t graph = linked(g);
        groups_t groups(graph);
        int count = 0;
        matcher_t matcher(graph, groups, std::vector(graph.nodes.size(), true),
                          matcher_t::scope_t::graph);
        matcher.cover(
            patterns(), [&](const pattern_t &, const match_t &) { return ++count, refusal_t{}; },
            [](const pattern_t &, const match_t &) {});
        EXPECT_TRUE(matcher.leftovers().empty());
        return count;
    };
    EXPECT_EQ(judgements(5000), 10 * judgements(500));
}

} // namespace
} // namespace graft::test
