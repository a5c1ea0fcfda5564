// The row of the dot table that follows from a step.
#if defined(GRAFT_SIMD_DOT_ROW_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_DOT_ROW_INL
#undef GRAFT_SIMD_DOT_ROW_INL
#else
#define GRAFT_SIMD_DOT_ROW_INL
#endif

#include "kernels/simd/dot_steps-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

template <class Instruction>
double spin() {
    // As many independent sums as a tile has, which covers the instruction's latency.
    constexpr int64_t vectors = 2 * panels_per_tile(max_tile_rows);
    constexpr int64_t turns = 100'000;
    // Read as bf16, both halves of this word are normal numbers.
    const volatile float word = 0x1.00403p-3F;
    vector_t operand = splat(word);
    vector_t sums[max_tile_rows][vectors];
    clear_tile(sums);
    for (int64_t turn = 0; turn < turns; ++turn) {
        GRAFT_UNROLLED(i, max_tile_rows) {
            // Or the compiler would form one product for all the rows.
            conceal_vector(operand);
            vector_t weights[vectors];
            GRAFT_UNROLLED(j, vectors)
                weights[j] = operand;
            accumulate_row<Instruction>(sums[i], operand, weights);
        }
    }
    GRAFT_UNROLLED(i, max_tile_rows)
        GRAFT_UNROLLED(j, vectors)
            conceal_vector(sums[i][j]);
    return 2.0 * turns * max_tile_rows * vectors * lanes * Instruction::products_per_lane;
}

template <class Step>
constexpr dot_t row(const char *name, feature_t needs, double rate) {
    dot_t dot = {.name = name,
                 .needs = needs,
                 .rate = rate,
                 .arithmetic = Step::arithmetic,
                 .source = Step::source,
                 .weights = Step::weights,
                 .kr = Step::kr,
                 .span = Step::span,
                 .mr = max_tile_rows,
                 .nr = panels_per_tile<Step>(max_tile_rows) * panel_cols,
                 .spin = &spin<typename Step::instruction_t>};
    if constexpr (Step::arithmetic == arithmetic_t::blocks) {
        dot.panels = &multiply_blocks<Step>;
    } else if constexpr (Step::arithmetic == arithmetic_t::f32 && Step::kr > 1) {
        dot.panels = &multiply_codes<Step>;
        dot.columns = &multiply_code_columns<Step>;
    } else {
        dot.panels = &multiply_panels<Step>;
        if constexpr (Step::has_float_weights && Step::span == 1)
            dot.columns = &multiply_columns<Step>;
    }
    return dot;
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
