// Stock's leniency is the contract: whatever stock runs, Graft runs, and means the same by. Where
// their results differ, the float64 reference decides.
#include "base/failure.hpp"
#include "tests/support/checks.hpp"
#include "tests/support/isolated_run.hpp"
#include "tests/support/random_graph.hpp"
#include "tests/support/random_spelling.hpp"

namespace graft::test {
namespace {

using end_t = outcome_t::end_t;

/// Nothing if the reference has no meaning for the graph.
std::optional<testing::AssertionResult> judge(const graph_file_t &file, const outcome_t &outcome) {
    try {
        return within_bounds(file, outcome.inputs, outcome.results);
    } catch (const failure_t &) {
        return std::nullopt;
    }
}

/// Returns whether both sides ran the graph, and the reference judged Graft's result.
bool expect_no_worse_than_stock(const graph_file_t &file) {
    const outcome_t stock = run_isolated(file, "stock");
    if (stock.end != end_t::ran) {
        // Graft owes such a graph nothing, but its own kernels still must not crash or go wrong.
        const outcome_t alone = run_isolated(file, "graft");
        EXPECT_NE(alone.end, end_t::crashed) << alone.cause;
        if (alone.end != end_t::ran) return false;
        EXPECT_TRUE(judge(file, alone).value_or(testing::AssertionSuccess()));
        return false;
    }

    // Without a meaning, stock's result is only what lay in memory, as with too few scales.
    const std::optional<testing::AssertionResult> stock_is_right = judge(file, stock);
    if (!stock_is_right) return false;

    const outcome_t ours = run_isolated(file, "graft,stock");
    if (ours.end != end_t::ran) {
        EXPECT_FALSE(*stock_is_right) << "Graft does not run it: " << ours.cause;
        EXPECT_NE(ours.end, end_t::crashed) << ours.cause;
        return false;
    }
    // An op that only stock runs is as right as stock makes it.
    const bool is_stocks = run_isolated(file, "graft").end == end_t::refused;
    if (is_stocks && !*stock_is_right) return false;
    EXPECT_TRUE(judge(file, ours).value());
    return true;
}

class Spellings : public testing::TestWithParam<family_t> {};

TEST_P(Spellings, RunAsOnStockOrBetter) {
    int drawn = 0;
    int judged = 0;
    check_property([&] {
        const graph_file_t file = draw_spelling(GetParam());
        report_on_failure(file);
        ++drawn;
        judged += expect_no_worse_than_stock(file) ? 1 : 0;
    });
    // Many spellings are invalid, but the test must not pass on those alone.
    EXPECT_GT(judged, drawn / 10);
}

INSTANTIATE_TEST_SUITE_P(Families, Spellings,
                         testing::Values(family_t::products, family_t::pools, family_t::per_channel,
                                         family_t::rows, family_t::quantization, family_t::views,
                                         family_t::binary));

} // namespace
} // namespace graft::test
