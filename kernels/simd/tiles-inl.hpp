// How a block of a product is cut into tiles that fit the registers.
#if defined(GRAFT_SIMD_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_TILES_INL
#undef GRAFT_SIMD_TILES_INL
#else
#define GRAFT_SIMD_TILES_INL
#endif

#include "kernels/simd/prefetcher.hpp"
#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

inline constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3;

/// Hides how a value changes from turn to turn. GCC would derive from it a pointer for each row of
/// a tile, and run out of registers.
template <class T>
HWY_INLINE void conceal(T &value) {
    asm("" : "+r"(value));
}

/// Few rows take several panels at once, to have enough independent sums and memory streams.
constexpr int64_t panels_per_tile(int64_t rows) {
    if (has_32_registers) return rows <= 2 ? 4 : 2;
    if (rows == 1) return 4;
    return rows == 2 ? 2 : 1;
}

/// A tile of 512-bit vectors uses up its B faster than the hardware brings it from L2 unasked.
template <int64_t Vectors, class T>
HWY_INLINE void prefetch_panels(const T *b, int64_t panel_stride) {
    constexpr int64_t k_ahead = 8;
    constexpr int64_t distance = k_ahead * panel_cols;
    constexpr int64_t vectors_per_line = cache_line / (lanes * sizeof(T));
    if constexpr (lanes >= 16)
        GRAFT_UNROLLED(j, Vectors)
            if (j % vectors_per_line == 0)
                __builtin_prefetch(b + j / 2 * panel_stride + j % 2 * lanes + distance);
}

/// Calls `run(row, rows, prefetcher)` for strips of nearly equal height: a last one of a row or
/// two would run at half speed. Its tiles advance the prefetcher a step for each k.
template <class Run>
HWY_INLINE void for_each_strip(const product_t &job, const Run &run) {
    const int64_t strips = ceil_div(job.rows, max_tile_rows);
    const int64_t height = job.rows / strips;
    const int64_t taller_strips = job.rows % strips;
    const int64_t tiles = strips * ceil_div(job.cols, panels_per_tile(height) * panel_cols);
    prefetcher_t prefetcher(job.ahead, tiles * job.depth);
    int64_t row = 0;
    for (int64_t strip = 0; strip < strips; ++strip) {
        const int64_t rows = strip < taller_strips ? height + 1 : height;
        run(row, rows, prefetcher);
        row += rows;
    }
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
