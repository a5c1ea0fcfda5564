// The microkernel for AMX. Its tiles of B have the layout of a panel, so nothing is packed anew.
#if defined(GRAFT_SIMD_AMX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_AMX_INL
#undef GRAFT_SIMD_AMX_INL
#else
#define GRAFT_SIMD_AMX_INL
#endif

#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"
#include "kernels/simd/vectors-inl.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// A tile register has up to so many rows, of so many words.
inline constexpr int64_t tile_side = 16;
/// C is two tiles by two. That leaves two of the eight registers for A, and two for B.
inline constexpr int64_t amx_mr = 2 * tile_side;

enum tile_register_t : uint8_t {
    c_upper_left,
    c_upper_right,
    c_lower_left,
    c_lower_right,
    a_upper,
    a_lower,
    b_left,
    b_right,
};

struct tdpbf16ps_t {
    static constexpr arithmetic_t arithmetic = arithmetic_t::bf16;
    static constexpr source_form_t source = source_form_t::bf16;
    static constexpr dnnl_data_type_t weights = dnnl_bf16;
    static constexpr int64_t kr = 2;

    template <int C, int A, int B>
    static HWY_INLINE void step() {
        asm volatile("tdpbf16ps %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(C), "n"(A), "n"(B));
    }
};

/// Of the four forms for bytes, which are equally fast, this is the one that Bochs gets right.
struct tdpbuud_t {
    static constexpr arithmetic_t arithmetic = arithmetic_t::int8;
    static constexpr source_form_t source = source_form_t::u8;
    static constexpr dnnl_data_type_t weights = dnnl_u8;
    static constexpr int64_t kr = 4;

    template <int C, int A, int B>
    static HWY_INLINE void step() {
        asm volatile("tdpbuud %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(C), "n"(A), "n"(B));
    }
};

template <int Tile>
HWY_INLINE void load_tile(const void *from, int64_t row_bytes) {
    asm volatile("tileloadd (%1,%2,1), %%tmm%c0"
                 :
                 : "n"(Tile), "r"(from), "r"(row_bytes)
                 : "memory");
}

template <int Tile>
HWY_INLINE void store_tile(void *to, int64_t row_bytes) {
    asm volatile("tilestored %%tmm%c0, (%1,%2,1)"
                 :
                 : "n"(Tile), "r"(to), "r"(row_bytes)
                 : "memory");
}

template <int Tile>
HWY_INLINE void zero_tile() {
    asm volatile("tilezero %%tmm%c0" : : "n"(Tile));
}

/// Shapes the registers for a strip of up to MR rows.
HWY_INLINE void configure_tiles(int64_t rows) {
    struct alignas(cache_line) {
        uint8_t palette = 1;
        uint8_t reserved[15] = {};
        uint16_t row_bytes[16] = {};
        uint8_t rows[16] = {};
    } shapes;
    const int64_t upper = std::min(rows, tile_side);
    const int64_t lower = rows - upper;
    const int64_t heights[] = {upper, upper, lower, lower, upper, lower, tile_side, tile_side};
    for (size_t tile = 0; tile < std::size(heights); ++tile) {
        shapes.rows[tile] = static_cast<uint8_t>(heights[tile]);
        shapes.row_bytes[tile] = heights[tile] == 0 ? 0 : tile_side * sizeof(uint32_t);
    }
    asm volatile("ldtilecfg %0" : : "m"(shapes));
}

/// Spares the kernel from saving 8 KiB of registers whenever it switches threads.
HWY_INLINE void release_tiles() {
    asm volatile("tilerelease");
}

/// Sixteen words of K. `HasLower` if the strip has more rows than one tile.
template <class Tiles, bool HasLower>
HWY_INLINE void tile_step(const std::byte *a, int64_t a_stride, const uint32_t *b) {
    constexpr int64_t b_stride = panel_cols * sizeof(uint32_t);
    load_tile<a_upper>(a, a_stride);
    load_tile<b_left>(b, b_stride);
    Tiles::template step<c_upper_left, a_upper, b_left>();
    load_tile<b_right>(b + tile_side, b_stride);
    Tiles::template step<c_upper_right, a_upper, b_right>();
    if constexpr (HasLower) {
        load_tile<a_lower>(a + tile_side * a_stride, a_stride);
        Tiles::template step<c_lower_left, a_lower, b_left>();
        Tiles::template step<c_lower_right, a_lower, b_right>();
    }
}

/// Calls `visit<tile>(address)` for each tile of C.
template <bool HasLower, class Visit>
HWY_INLINE void walk_tiles(float *c, int64_t c_stride, const Visit &visit) {
    visit.template operator()<c_upper_left>(c);
    visit.template operator()<c_upper_right>(c + tile_side);
    if constexpr (HasLower) {
        visit.template operator()<c_lower_left>(c + tile_side * c_stride);
        visit.template operator()<c_lower_right>(c + tile_side * c_stride + tile_side);
    }
}

template <class Tiles, bool HasLower>
void tile_strip(const product_t &job, range_t rows, prefetcher_t &prefetcher) {
    constexpr int64_t word_bytes = sizeof(uint32_t);
    const int64_t words = ceil_div(job.depth, Tiles::kr);
    const int64_t last_words = words % tile_side;
    const int64_t whole_words = words - last_words;
    const int64_t c_bytes = job.c_stride * word_bytes;
    const std::byte *a = job.a + rows.begin * job.a_stride;

    // The words after the last whole tile go through copies that are filled up with zeros.
    alignas(cache_line) std::byte last_a[amx_mr][tile_side * word_bytes];
    alignas(cache_line) uint32_t last_b[tile_side * panel_cols];
    if (last_words > 0) {
        for (int64_t row = 0; row < rows.size; ++row) {
            const auto *from = a + row * job.a_stride + whole_words * word_bytes;
            store(load_first(reinterpret_cast<const float *>(from), last_words),
                  reinterpret_cast<float *>(last_a[row]));
        }
        std::ranges::fill(last_b, 0);
    }

    const auto *b = static_cast<const uint32_t *>(job.b);
    for (int64_t col = 0; col < job.cols; col += panel_cols, b += job.panel_stride) {
        float *c = job.c + rows.begin * job.c_stride + col;
        walk_tiles<HasLower>(c, job.c_stride, [&]<int Tile>(const float *from) GRAFT_LAMBDA {
            job.accumulate ? load_tile<Tile>(from, c_bytes) : zero_tile<Tile>();
        });
        for (int64_t word = 0; word < whole_words; word += tile_side) {
            prefetcher.advance(tile_side);
            tile_step<Tiles, HasLower>(a + word * word_bytes, job.a_stride, b + word * panel_cols);
        }
        if (last_words > 0) {
            std::copy_n(b + whole_words * panel_cols, last_words * panel_cols, last_b);
            tile_step<Tiles, HasLower>(last_a[0], sizeof(last_a[0]), last_b);
        }
        walk_tiles<HasLower>(c, job.c_stride, [&]<int Tile>(float *to) GRAFT_LAMBDA {
            store_tile<Tile>(to, c_bytes);
        });
    }
}

template <class Tiles>
void multiply_tiles(const product_t &job) {
    const int64_t strips = ceil_div(job.rows, amx_mr);
    const int64_t tiles = strips * ceil_div(job.cols, panel_cols);
    prefetcher_t prefetcher(job.ahead, tiles * ceil_div(job.depth, Tiles::kr));
    for (int64_t strip = 0; strip < strips; ++strip) {
        const range_t rows = range_t::block(strip, amx_mr, job.rows);
        if (strip == 0 || rows.size < amx_mr) configure_tiles(rows.size);
        if (rows.size > tile_side)
            tile_strip<Tiles, true>(job, rows, prefetcher);
        else
            tile_strip<Tiles, false>(job, rows, prefetcher);
    }
    release_tiles();
}

template <class Tiles>
double spin_tiles() {
    constexpr int64_t turns = 200'000;
    configure_tiles(amx_mr);
    for (int64_t turn = 0; turn < turns; ++turn) {
        Tiles::template step<c_upper_left, a_upper, b_left>();
        Tiles::template step<c_upper_right, a_upper, b_right>();
        Tiles::template step<c_lower_left, a_lower, b_left>();
        Tiles::template step<c_lower_right, a_lower, b_right>();
    }
    release_tiles();
    return 2.0 * turns * amx_mr * panel_cols * tile_side * Tiles::kr;
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
