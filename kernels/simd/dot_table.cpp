#include "kernels/simd/dot_table.hpp"

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/dot_table.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/amx-inl.hpp"
#include "kernels/simd/dot_steps-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

using enum feature_t;

template <class Instruction>
double spin() {
    // As many independent sums as a tile has, which covers the instruction's latency.
    constexpr int64_t vectors = 2 * panels_per_tile(max_tile_rows);
    constexpr int64_t turns = 5'000'000;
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
                 .mr = max_tile_rows,
                 .nr = panels_per_tile(max_tile_rows) * panel_cols,
                 .spin = &spin<typename Step::instruction_t>};
    if constexpr (Step::arithmetic == arithmetic_t::blocks) {
        dot.panels = &multiply_blocks<Step>;
    } else if constexpr (Step::arithmetic == arithmetic_t::f32 && Step::kr > 1) {
        dot.panels = &multiply_codes<Step>;
        dot.columns = &multiply_code_columns<Step>;
    } else {
        dot.panels = &multiply_panels<Step>;
        if constexpr (Step::has_float_weights) dot.columns = &multiply_columns<Step>;
    }
    return dot;
}

#if HWY_TARGET == HWY_AVX3
template <class Tiles>
constexpr dot_t amx_row(const char *name, double rate) {
    return {.name = name,
            .needs = amx,
            .rate = rate,
            .arithmetic = Tiles::arithmetic,
            .source = Tiles::source,
            .weights = Tiles::weights,
            .kr = Tiles::kr,
            .mr = amx_mr,
            .nr = panel_cols,
            .panels = &multiply_tiles<Tiles>,
            .finishing = &multiply_and_finish<Tiles>,
            .spin = &spin_tiles<Tiles>};
}

template <int Bits>
constexpr dot_t decoding_amx_row(const char *name, double rate) {
    dot_t dot = amx_row<tdpbf16ps_t>(name, rate);
    dot.weights = codes_by_fma_t<Bits>::weights;
    dot.kr = codes_by_fma_t<Bits>::kr;
    dot.panels = &multiply_decoded_tiles<Bits>;
    dot.finishing = nullptr;
    return dot;
}
#endif

constexpr dot_t table[] = {
#if HWY_TARGET == HWY_AVX3
    amx_row<tdpbusd_t>("int8 AMX", 20),
    amx_row<tdpbf16ps_t>("bf16 AMX", 10),
    decoding_amx_row<4>("bf16 AMX, 4-bit weights", 8),
    decoding_amx_row<8>("bf16 AMX, 8-bit weights", 8),
    row<int8_by_quads_t>("int8 AVX-512 VNNI", avx512_vnni, 4),
    row<blocks4_by_quads_t>("4-bit blocks AVX-512 VNNI", avx512_vnni, 3),
    row<blocks8_by_quads_t>("8-bit blocks AVX-512 VNNI", avx512_vnni, 3),
    row<bf16_by_pairs_t>("bf16 vdpbf16ps", avx512_bf16, 2),
#elif HWY_TARGET == HWY_AVX2
    row<int8_by_quads_t>("int8 AVX-VNNI", avx_vnni, 4),
    row<blocks4_by_quads_t>("4-bit blocks AVX-VNNI", avx_vnni, 3),
    row<blocks8_by_quads_t>("8-bit blocks AVX-VNNI", avx_vnni, 3),
#else
    // Highway's forms of those instructions. Every CPU thus tests all that surrounds them.
    row<int8_by_quads_t>("int8 portable", none, 1),
    row<blocks4_by_quads_t>("4-bit blocks portable", none, 1),
    row<blocks8_by_quads_t>("8-bit blocks portable", none, 1),
    row<bf16_by_pairs_t>("bf16 portable", none, 1),
#endif
#if GRAFT_X86_WIDE
    row<blocks4_by_pairs_t>("4-bit blocks vpmaddubsw", none, 2.5),
    row<int8_by_pairs_t>("int8 vpmaddwd", none, 1.5),
    row<blocks8_by_pairs_t>("8-bit blocks vpmaddwd", none, 1.4),
#endif
    row<f32_by_fma_t<float>>("f32 FMA", none, 1),
    row<f32_by_fma_t<hwy::bfloat16_t>>("f32 FMA, bf16 weights", none, 1),
    row<f32_by_fma_t<hwy::float16_t>>("f32 FMA, f16 weights", none, 1),
    row<codes_by_fma_t<8>>("f32 FMA, 8-bit weights", none, 1),
    row<codes_by_fma_t<4>>("f32 FMA, 4-bit weights", none, 1),
};

std::span<const dot_t> rows_of_target() {
    return table;
}

int64_t panel_cols_of_target() {
    return panel_cols;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(rows_of_target);
HWY_EXPORT(panel_cols_of_target);

std::span<const dot_t> dot_table() {
    return HWY_DYNAMIC_DISPATCH(rows_of_target)();
}

int64_t panel_width() {
    return HWY_DYNAMIC_DISPATCH(panel_cols_of_target)();
}

} // namespace graft::simd
#endif
