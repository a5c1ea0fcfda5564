// How a block of a product is cut into tiles that fit the registers.
#if defined(GRAFT_SIMD_TILES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_TILES_INL
#undef GRAFT_SIMD_TILES_INL
#else
#define GRAFT_SIMD_TILES_INL
#endif

#include <numeric>

#include "kernels/simd/dot_steps-inl.hpp"
#include "kernels/simd/prefetcher.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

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

/// The same for a step. Unpacking B and scaling the sums of blocks take registers, and so do four
/// words from each of many rows.
template <class Step>
constexpr int64_t panels_per_tile(int64_t rows) {
    if (Step::arithmetic != arithmetic_t::blocks)
        return std::min<int64_t>(panels_per_tile(rows), 4 / Step::span);
    return multiplies_by_lane && rows > 2 ? 1 : std::min<int64_t>(panels_per_tile(rows), 2);
}

/// Of a tile that is so wide. Words of A that stay in registers leave only two for B.
constexpr int64_t vectors_of_b_at_once(int64_t width) {
    return multiplies_by_lane ? std::gcd(width, 2) : width;
}

inline constexpr int64_t word_bytes = 4;

/// The MR rows of a strip of A. Positions count the 32-bit words of one row.
///
/// With a span of two, rows come in pairs that take turns two words at a time: words 0 and 1 of the
/// upper row, words 0 and 1 of the lower, words 2 and 3 of the upper, and so on.
template <int64_t Span = 1>
class strip_t {
public:
    /// The stride counts bytes.
    HWY_INLINE strip_t(const void *first_row, int64_t stride) : stride_(Span * stride) {
        GRAFT_UNROLLED(i, bases)
            bases_[i] = static_cast<const std::byte *>(first_row) + i * rows_per_base * stride_;
    }
    HWY_INLINE strip_t(const product_t &job, int64_t row)
        : strip_t(job.a + row * job.a_stride, job.a_stride) {}

    HWY_INLINE const std::byte *first_row() const { return bases_[0]; }
    HWY_INLINE vector_t splat_at(int64_t row, int64_t word) { return splat_word(at(row, word)); }
    /// What an instruction takes for its A, from that row and that word on. `InFours` if it may
    /// read all of the four words that this is one of.
    template <bool InFours>
    HWY_INLINE auto operand_at(int64_t row, int64_t word) {
        if constexpr (Span > 1)
            return as_lanes(hn::LoadU(u8s, reinterpret_cast<const uint8_t *>(at(row, word))));
        else if constexpr (InFours)
            return word_of_four(at(row, word / 4 * 4), word % 4);
        else
            return splat_at(row, word);
    }
    HWY_INLINE void advance(int64_t words) {
        GRAFT_UNROLLED(i, bases)
            conceal(bases_[i] += words * Span * word_bytes);
    }

private:
    /// Where an address can add the stride once or twice, one register serves three rows.
    static constexpr int64_t rows_per_base = has_scaled_addresses ? 3 : 1;
    static constexpr int64_t bases = ceil_div(max_tile_rows / Span, rows_per_base);

    HWY_INLINE const std::byte *at(int64_t row, int64_t word) {
        if constexpr (rows_per_base > 1) conceal(stride_);
        const int64_t line = row / Span; // A row, or a pair of them.
        const int64_t within_span = word & (Span - 1);
        const int64_t place = (word - within_span + row % Span) * Span + within_span;
        return bases_[line / rows_per_base] + line % rows_per_base * stride_ + place * word_bytes;
    }

    const std::byte *bases_[bases];
    int64_t stride_;
};

/// The rank-1 update: a tile takes the row of its panels at `b`, and the words of A from number
/// `word` on. With a span of two, each vector of sums is a square of two rows by two columns.
template <class Step, bool InFours, int64_t Height, int64_t Width>
HWY_INLINE void outer_product(vector_t (&sums)[Height][Width], strip_t<Step::span> &a, int64_t word,
                              const typename Step::element_t *b, int64_t panel_stride,
                              bool is_first = false) {
    constexpr int64_t per_panel = 2 * Step::span;
    constexpr int64_t at_once = vectors_of_b_at_once(Width);
    GRAFT_UNROLLED(part, Step::parts) {
        GRAFT_UNROLLED(turn, Width / at_once) {
            const int64_t first = turn * at_once;
            vector_t weights[at_once];
            GRAFT_UNROLLED(j, at_once)
                weights[j] = Step::load_part(b + (first + j) / per_panel * panel_stride +
                                                 (first + j) % per_panel * lanes,
                                             part);
            GRAFT_UNROLLED(i, Height)
                accumulate_row<typename Step::instruction_t>(
                    sums[i] + first,
                    a.template operand_at<InFours>(i * Step::span, word + part * Step::span),
                    weights, is_first && part == 0);
        }
        // Loading the words again is cheaper than the registers that a tall tile would keep them
        // in.
        if constexpr (Step::parts > 1 && Height > 4 && !multiplies_by_lane) conceal(b);
    }
}

template <int64_t Rows, int64_t Vectors>
HWY_INLINE void clear_tile(vector_t (&sums)[Rows][Vectors]) {
    GRAFT_UNROLLED(i, Rows)
        clear(sums[i]);
}

/// Calls `add_steps(running)` on zeros, in the shape that the step's instruction keeps its sums in,
/// and leaves the result in `sums` row by row.
template <class Step, int64_t Rows, int64_t Vectors, class AddSteps>
HWY_INLINE void with_sums(vector_t (&sums)[Rows][Vectors], const AddSteps &add_steps) {
    if constexpr (Step::span == 1) {
        clear_tile(sums);
        add_steps(sums);
    } else {
        vector_t squares[ceil_div(Rows, 2)][2 * Vectors];
        clear_tile(squares);
        add_steps(squares);
        GRAFT_UNROLLED(i, Rows) {
            GRAFT_UNROLLED(j, Vectors) {
                const vector_t left = squares[i / 2][2 * j];
                const vector_t right = squares[i / 2][2 * j + 1];
                sums[i][j] = i % 2 == 0 ? hn::ConcatLowerLower(f32s, right, left)
                                        : hn::ConcatUpperUpper(f32s, right, left);
            }
        }
    }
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
template <class Step, class Run>
HWY_INLINE void for_each_strip(const product_t &job, int64_t tile_steps, const Run &run) {
    const int64_t strips = ceil_div(job.rows, max_tile_rows);
    const int64_t spans = ceil_div(job.rows, Step::span);
    const int64_t height = spans / strips * Step::span;
    const int64_t taller_strips = spans % strips;
    const int64_t tiles = strips * ceil_div(job.cols, panels_per_tile<Step>(height) * panel_cols);
    prefetcher_t prefetcher(job.ahead, tiles * tile_steps);
    int64_t row = 0;
    for (int64_t strip = 0; strip < strips; ++strip) {
        const int64_t rows = strip < taller_strips ? height + Step::span : height;
        run(row, Step::span == 1 ? rows : std::min(rows, job.rows - row), prefetcher);
        row += rows;
    }
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
