// The instructions of AMX, and the rows of the dot table that use them.
#if defined(GRAFT_SIMD_AMX_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_AMX_INL
#undef GRAFT_SIMD_AMX_INL
#else
#define GRAFT_SIMD_AMX_INL
#endif

#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/vectors-inl.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

/// A tile register has up to so many rows, of so many words.
inline constexpr int64_t tile_side = 16;
inline constexpr int64_t tile_row_bytes = tile_side * sizeof(uint32_t);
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

struct tdpbusd_t {
    static constexpr arithmetic_t arithmetic = arithmetic_t::int8;
    static constexpr source_form_t source = source_form_t::u8;
    static constexpr dnnl_data_type_t weights = dnnl_s8;
    static constexpr int64_t kr = 4;

    template <int C, int A, int B>
    static HWY_INLINE void step() {
        asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "n"(C), "n"(A), "n"(B));
    }
};

/// What `Streams` passes through L1 without displacing the other operand.
template <int Tile, bool Streams = false>
HWY_INLINE void load_tile(const void *from, int64_t row_bytes) {
    if constexpr (Streams)
        asm volatile("tileloaddt1 (%1,%2,1), %%tmm%c0"
                     :
                     : "n"(Tile), "r"(from), "r"(row_bytes)
                     : "memory");
    else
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

/// Shapes the registers for strips of up to MR rows. That drains the unit, so it is only done when
/// the height changes. Any library may use them between two calls, so each has one of these.
class tile_shapes_t {
public:
    HWY_INLINE void set_height(int64_t rows) {
        if (std::exchange(height_, rows) == rows) return;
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
            shapes.row_bytes[tile] = heights[tile] == 0 ? 0 : tile_row_bytes;
        }
        asm volatile("ldtilecfg %0" : : "m"(shapes));
    }

private:
    int64_t height_ = 0;
};

// The microkernels, in dot_tiles.cpp.

template <class Tiles>
void multiply_tiles(const product_t &job);
template <class Tiles>
void multiply_and_finish(const product_t &job, const sums_t &place, const narrow_finish_t &finish);
/// Codes that are dequantized to bf16.
template <int Bits>
void multiply_decoded_tiles(const product_t &job);

template <class Tiles>
double spin_tiles() {
    constexpr int64_t turns = 200'000;
    tile_shapes_t().set_height(amx_mr);
    for (int64_t turn = 0; turn < turns; ++turn) {
        Tiles::template step<c_upper_left, a_upper, b_left>();
        Tiles::template step<c_upper_right, a_upper, b_right>();
        Tiles::template step<c_lower_left, a_lower, b_left>();
        Tiles::template step<c_lower_right, a_lower, b_right>();
    }
    return 2.0 * turns * amx_mr * panel_cols * tile_side * Tiles::kr;
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif

#endif
