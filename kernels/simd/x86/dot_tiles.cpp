// The microkernels for AMX. Its tiles of B have the layout of a panel, so nothing is packed anew.
#include "kernels/simd/codes.hpp"
#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/x86/dot_tiles.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/codes-inl.hpp"
#include "kernels/simd/narrow_finish-inl.hpp"
#include "kernels/simd/x86/amx-inl.hpp"

#if HWY_TARGET == HWY_AVX3
HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// L2 delivers two tiles in the time of four products, so the other operand had best stay in L1.
enum class streamed_t : uint8_t { a, b };

/// Sixteen words of K. A strip `has_lower` tiles if it has more rows than one register.
template <class Tiles, streamed_t Streamed>
HWY_INLINE void tile_step(const std::byte *a, int64_t a_stride, const uint32_t *b, bool has_lower) {
    constexpr int64_t b_stride = panel_cols * word_bytes;
    load_tile<a_upper, Streamed == streamed_t::a>(a, a_stride);
    load_tile<b_left, Streamed == streamed_t::b>(b, b_stride);
    Tiles::template step<c_upper_left, a_upper, b_left>();
    load_tile<b_right, Streamed == streamed_t::b>(b + tile_side, b_stride);
    Tiles::template step<c_upper_right, a_upper, b_right>();
    if (!has_lower) return;
    load_tile<a_lower, Streamed == streamed_t::a>(a + tile_side * a_stride, a_stride);
    Tiles::template step<c_lower_left, a_lower, b_left>();
    Tiles::template step<c_lower_right, a_lower, b_right>();
}

/// Calls `visit<tile>(address)` for each tile of C.
template <class Visit>
HWY_INLINE void walk_tiles(float *c, int64_t c_stride, int64_t rows, const Visit &visit) {
    visit.template operator()<c_upper_left>(c);
    visit.template operator()<c_upper_right>(c + tile_side);
    if (rows <= tile_side) return;
    visit.template operator()<c_lower_left>(c + tile_side * c_stride);
    visit.template operator()<c_lower_right>(c + tile_side * c_stride + tile_side);
}

HWY_INLINE void store_tiles(float *c, int64_t c_stride, int64_t rows) {
    walk_tiles(c, c_stride, rows, [&]<int Tile>(float *to) GRAFT_LAMBDA {
        store_tile<Tile>(to, c_stride * word_bytes);
    });
}

/// Leaves the sums in C.
struct stored_sums_t {
    const product_t &job;

    HWY_INLINE void work_beside_step() const {}
    HWY_INLINE void take(range_t rows, int64_t col) const {
        store_tiles(job.c + rows.begin * job.c_stride + col, job.c_stride, rows.size);
    }
};

/// Finishes one tile of sums, a few rows to each step of the next. The vector units and the matrix
/// unit then work side by side.
class finished_sums_t {
public:
    HWY_INLINE finished_sums_t(const sums_t &place, const narrow_finish_t &finish, int64_t steps)
        : finisher_(place, finish), rows_per_step_(ceil_div(amx_mr, steps)) {
        const bool has_row_sums = place.codes != nullptr && place.codes->of_rows != nullptr;
        finish_rows_ = with_type_of(finish.out, [&]<class Result>(Result) GRAFT_LAMBDA {
            if (has_row_sums || finish.activation != activation_t::none)
                return &finish_rows<Result, stages_t::all>;
            if (finish.residual.data != nullptr) return &finish_rows<Result, stages_t::residual>;
            return &finish_rows<Result, stages_t::plain>;
        });
    }

    HWY_INLINE void work_beside_step() {
        if (done_ < rows_.size) finish_rows_(*this, rows_per_step_);
    }
    HWY_INLINE void take(range_t rows, int64_t col) {
        finish_the_rest();
        store_tiles(tile_[0], panel_cols, rows.size);
        finisher_.move_to(col);
        rows_ = rows;
        done_ = 0;
    }
    HWY_INLINE void finish_the_rest() {
        if (done_ < rows_.size) finish_rows_(*this, amx_mr);
    }

private:
    /// Not inlined, which leaves the registers to the loop over K.
    template <class Result, stages_t Stages>
    static void finish_rows(finished_sums_t &sums, int64_t most) {
        const column_finisher_t<2, true> finisher = sums.finisher_;
        const int64_t first_row = sums.rows_.begin;
        const int64_t end = std::min(sums.done_ + most, sums.rows_.size);
        for (int64_t row = std::exchange(sums.done_, end); row < end; ++row)
            finisher.finish_row<Result, Stages>(sums.tile_[row], first_row + row);
    }

    alignas(cache_line) float tile_[amx_mr][panel_cols];
    column_finisher_t<2, true> finisher_;
    void (*finish_rows_)(finished_sums_t &, int64_t most);
    range_t rows_;     ///< Those that the tile has.
    int64_t done_ = 0; ///< How many of them are finished.
    int64_t rows_per_step_;
};

/// The words of K after the last whole step, as copies that are filled up with zeros.
struct last_step_t {
    alignas(cache_line) float a[amx_mr][tile_side];
    alignas(cache_line) float b[tile_side][panel_cols];
};

template <class Tiles>
int64_t steps_of(const product_t &job) {
    return ceil_div(job.depth, Tiles::kr * tile_side);
}

template <class Tiles, streamed_t Streamed, class Sums>
HWY_INLINE void run_tiles(const product_t job, tile_shapes_t &shapes, Sums &sums) {
    const int64_t words = ceil_div(job.depth, Tiles::kr);
    const int64_t whole_steps = words / tile_side;
    const int64_t last_words = words % tile_side;
    const int64_t strips = ceil_div(job.rows, amx_mr);
    const int64_t tiles = strips * ceil_div(job.cols, panel_cols);
    prefetcher_t prefetcher(job.ahead, tiles * steps_of<Tiles>(job));
    last_step_t last;
    for (int64_t word = last_words; word % tile_side != 0; ++word)
        GRAFT_UNROLLED(j, 2)
            store(hn::Zero(f32s), last.b[word] + j * lanes);

    for (int64_t strip = 0; strip < strips; ++strip) {
        const range_t rows = range_t::block(strip, amx_mr, job.rows);
        const bool has_lower = rows.size > tile_side;
        shapes.set_height(rows.size);
        const std::byte *a = job.a + rows.begin * job.a_stride;
        for (int64_t row = 0; row < rows.size && last_words > 0; ++row) {
            const std::byte *from = a + row * job.a_stride + whole_steps * tile_row_bytes;
            store(load_first(reinterpret_cast<const float *>(from), last_words), last.a[row]);
        }

        const auto *b = static_cast<const uint32_t *>(job.b);
        for (int64_t col = 0; col < job.cols; col += panel_cols, b += job.panel_stride) {
            const uint32_t *last_b = b + whole_steps * tile_side * panel_cols;
            for (int64_t word = 0; word < last_words; ++word)
                GRAFT_UNROLLED(j, 2)
                    store(as_lanes(load_words(last_b + word * panel_cols + j * lanes)),
                          last.b[word] + j * lanes);
            walk_tiles(job.c + rows.begin * job.c_stride + col, job.c_stride, rows.size,
                       [&]<int Tile>(const float *from) GRAFT_LAMBDA {
                           job.accumulate ? load_tile<Tile>(from, job.c_stride * word_bytes)
                                          : zero_tile<Tile>();
                       });
            for (int64_t step = 0; step < whole_steps; ++step) {
                const int64_t offset = job.a_steps ? job.a_steps[step] : step * tile_row_bytes;
                tile_step<Tiles, Streamed>(a + offset, job.a_stride,
                                           b + step * tile_side * panel_cols, has_lower);
                prefetcher.advance();
                sums.work_beside_step();
            }
            if (last_words > 0) {
                tile_step<Tiles, Streamed>(reinterpret_cast<const std::byte *>(last.a),
                                           tile_row_bytes,
                                           reinterpret_cast<const uint32_t *>(last.b), has_lower);
                prefetcher.advance();
                sums.work_beside_step();
            }
            sums.take(rows, col);
        }
    }
}

/// Both rounded to bf16, as one word. Ties round away from zero, which takes only an addition.
HWY_INLINE vector_t pair_of(vector_t first, vector_t second) {
    const auto rounded = [](vector_t x) GRAFT_LAMBDA {
        constexpr int32_t half_ulp = 0x8000;
        return (as_integers(x) + hn::Set(s32s, half_ulp)).raw;
    };
    const auto upper_halves =
        hn::Dup128VecFromValues(u8s, 2, 3, 0, 0, 6, 7, 0, 0, 10, 11, 0, 0, 14, 15, 0, 0);
    constexpr __mmask64 lower_halves = 0x3333333333333333;
    return as_lanes(integers_t{
        _mm512_mask_shuffle_epi8(rounded(second), lower_halves, rounded(first), upper_halves.raw)});
}

/// Writes one panel of codes as a panel in bf16. K and its groups are whole words.
template <int Bits>
void decode_to_bf16(const product_t &job, int64_t panel, float *to) {
    constexpr int64_t per_word = 32 / Bits;
    constexpr int64_t per_half = per_word / 2;
    tile_parameters_t<2> parameters(*job.codes, {panel});
    const uint32_t *from = static_cast<const uint32_t *>(job.b) + panel * job.panel_stride;
    const auto decode = [&](int64_t begin, int64_t end, bool ends_group) GRAFT_LAMBDA {
        vector_t scales[2];
        vector_t zero_points[2];
        parameters.read_scales(scales, ends_group);
        parameters.read_zero_points(zero_points, ends_group);
        // The rounding would carry a NaN of all ones over into zero.
        GRAFT_UNROLLED(j, 2)
            scales[j] = hn::IfThenElse(hn::IsNaN(scales[j]), splat(not_a_number), scales[j]);

        for (int64_t k = begin; k < end; k += per_word) {
            GRAFT_UNROLLED(j, 2) {
                const integers_t words = load_words(from + j * lanes);
                const integers_t halves[] = {words, hn::ShiftRight<16>(words)};
                const auto weight = [&](int64_t code) GRAFT_LAMBDA {
                    const int64_t place = code % per_half;
                    const vector_t in_place =
                        hn::ConvertTo(f32s, masked_code<Bits>(halves[code / per_half], place));
                    const float inverse_place_value = 1 / static_cast<float>(1 << (place * Bits));
                    return hn::MulSub(in_place, splat(inverse_place_value), zero_points[j]) *
                           scales[j];
                };
                GRAFT_UNROLLED(pair, per_half)
                    store(pair_of(weight(2 * pair), weight(2 * pair + 1)),
                          to + pair * panel_cols + j * lanes);
            }
            from += panel_cols;
            to += per_half * panel_cols;
        }
    };
    for_each_stretch(*job.codes, job.depth, job.depth, decode);
}

} // namespace

template <class Tiles>
void multiply_tiles(const product_t &job) {
    const stored_sums_t sums{job};
    tile_shapes_t shapes;
    run_tiles<Tiles, streamed_t::b>(job, shapes, sums);
}

template <class Tiles>
void multiply_and_finish(const product_t &job, const sums_t &place, const narrow_finish_t &finish) {
    finished_sums_t sums(place, finish, steps_of<Tiles>(job));
    tile_shapes_t shapes;
    run_tiles<Tiles, streamed_t::b>(job, shapes, sums);
    sums.finish_the_rest();
}

/// A panel is decoded into L1, and all of A streams past it.
template <int Bits>
void multiply_decoded_tiles(const product_t &job) {
    const int64_t panels = ceil_div(job.cols, panel_cols);
    product_t decoded = job;
    decoded.b = job.codes->scratch;
    decoded.cols = panel_cols;
    tile_shapes_t shapes;
    for (int64_t panel = 0; panel < panels; ++panel, decoded.c += panel_cols) {
        decode_to_bf16<Bits>(job, panel, job.codes->scratch);
        decoded.ahead = job.ahead.part(panel, panels);
        const stored_sums_t sums{decoded};
        run_tiles<tdpbf16ps_t, streamed_t::a>(decoded, shapes, sums);
    }
}

template void multiply_tiles<tdpbf16ps_t>(const product_t &);
template void multiply_tiles<tdpbusd_t>(const product_t &);
template void multiply_and_finish<tdpbf16ps_t>(const product_t &, const sums_t &,
                                               const narrow_finish_t &);
template void multiply_and_finish<tdpbusd_t>(const product_t &, const sums_t &,
                                             const narrow_finish_t &);
template void multiply_decoded_tiles<4>(const product_t &);
template void multiply_decoded_tiles<8>(const product_t &);

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
#endif
