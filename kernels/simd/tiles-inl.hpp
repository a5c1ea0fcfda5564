// How a block of a product is cut into tiles that fit the registers.
#if defined(GRAFT_SIMD_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_TILES_INL
#undef GRAFT_SIMD_TILES_INL
#else
#define GRAFT_SIMD_TILES_INL
#endif

#include "kernels/simd/dot_instructions-inl.hpp"
#include "kernels/simd/prefetcher.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

inline constexpr bool has_32_registers = HWY_ARCH_ARM_A64 || HWY_TARGET <= HWY_AVX3;

/// Hides how a value changes from turn to turn. GCC would derive from it a pointer for each row of
/// a tile, and run out of registers.
template <class T>
HWY_INLINE void conceal(T &value) {
    asm("" : "+r"(value));
}

/// Likewise for a vector, which the compiler then has to compute and cannot take for unchanged.
HWY_INLINE void conceal_vector(vector_t &value) {
#if HWY_ARCH_X86
    asm volatile("" : "+v"(value.raw));
#else
    asm volatile("" : "+m"(value));
#endif
}

/// Few rows take several panels at once, to have enough independent sums and memory streams.
constexpr int64_t panels_per_tile(int64_t rows) {
    if (has_32_registers) return rows <= 2 ? 4 : 2;
    if (rows == 1) return 4;
    return rows == 2 ? 2 : 1;
}

/// The rows of a strip of A in three registers, as an address can add a stride once or twice.
class strip_t {
public:
    /// The stride counts bytes.
    HWY_INLINE strip_t(const void *first_row, int64_t stride)
        : bases_{static_cast<const std::byte *>(first_row),
                 static_cast<const std::byte *>(first_row) + 3 * stride},
          stride_(stride) {}
    HWY_INLINE strip_t(const product_t &job, int64_t row)
        : strip_t(job.a + row * job.a_stride, job.a_stride) {}

    HWY_INLINE const std::byte *first_row() const { return bases_[0]; }
    /// Positions count 32-bit words.
    HWY_INLINE vector_t splat_at(int64_t row, int64_t word) {
        conceal(stride_);
        return splat_word(bases_[row / 3] + row % 3 * stride_ + word * word_bytes);
    }
    HWY_INLINE void advance(int64_t words) {
        GRAFT_UNROLLED(i, 2)
            conceal(bases_[i] += words * word_bytes);
    }

    static constexpr int64_t word_bytes = 4;

private:
    const std::byte *bases_[2]; ///< Rows 0 and 3. The others are one or two strides from them.
    int64_t stride_;
};

/// A tile of sums takes one row of its panels, and the words of A from number `word` on. A panel is
/// two vectors wide.
template <class Step, int64_t Rows, int64_t Vectors>
HWY_INLINE void outer_product(vector_t (&sums)[Rows][Vectors], strip_t &a, int64_t word,
                              const typename Step::element_t *b, int64_t panel_stride,
                              bool is_first = false) {
    GRAFT_UNROLLED(part, Step::parts) {
        vector_t weights[Vectors];
        GRAFT_UNROLLED(j, Vectors)
            weights[j] = Step::load_part(b + j / 2 * panel_stride + j % 2 * lanes, part);
        GRAFT_UNROLLED(i, Rows)
            accumulate_row<typename Step::instruction_t>(sums[i], a.splat_at(i, word + part),
                                                         weights, is_first && part == 0);
        // Loading the words again is cheaper than the registers that a tall tile would keep them
        // in.
        if constexpr (Step::parts > 1 && Rows > 4) conceal(b);
    }
}

template <int64_t Rows, int64_t Vectors>
HWY_INLINE void clear_tile(vector_t (&sums)[Rows][Vectors]) {
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = hn::Zero(f32s);
}

/// Calls `visit(i, j, address)` for each vector of a tile of C.
template <int64_t Rows, int64_t Vectors, class Visit>
HWY_INLINE void walk_tile(float *c, int64_t c_stride, const Visit &visit) {
    GRAFT_UNROLLED(i, Rows) {
        conceal(c);
        GRAFT_UNROLLED(j, Vectors)
            visit(i, j, c + j * lanes);
        c += c_stride;
    }
}

/// Whether one run of a window is padding for all the pixels of a tile.
template <int64_t Rows>
HWY_INLINE bool is_padding(const float *const (&runs)[Rows], const void *padding) {
    GRAFT_UNROLLED(i, Rows)
        if (runs[i] != padding) return false;
    return true;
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
/// two would run at half speed. Each tile advances the prefetcher by so many steps.
template <int64_t MostPanels = 4, class Run>
HWY_INLINE void for_each_strip(const product_t &job, int64_t tile_steps, const Run &run) {
    const int64_t strips = ceil_div(job.rows, max_tile_rows);
    const int64_t height = job.rows / strips;
    const int64_t taller_strips = job.rows % strips;
    const int64_t tile_panels = std::min(panels_per_tile(height), MostPanels);
    const int64_t tiles = strips * ceil_div(job.cols, tile_panels * panel_cols);
    prefetcher_t prefetcher(job.ahead, tiles * tile_steps);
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
