// Reading the parameters of codes, for the microkernels that multiply them in f32 and in integers.
#if defined(GRAFT_SIMD_CODES_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef GRAFT_SIMD_CODES_INL
#undef GRAFT_SIMD_CODES_INL
#else
#define GRAFT_SIMD_CODES_INL
#endif

#include "kernels/simd/codes.hpp"
#include "kernels/simd/dot_steps-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {

HWY_INLINE integers_t load_words(const uint32_t *from) {
    return hn::BitCast(s32s, hn::LoadU(u32s, from));
}

/// Code number `place` of the low half of each word, with the others cleared.
template <int Bits>
HWY_INLINE integers_t masked_code(integers_t words, int64_t place) {
    constexpr uint32_t mask = (1U << Bits) - 1;
    if (place == 0) return masked<mask>(words);
    if (place == 1) return masked<mask << Bits>(words);
    return place == 2 ? masked<mask << 8>(words) : masked<mask << 12>(words);
}

/// The panels of a tile: the first, and each further one so many after the last.
struct tile_panels_t {
    int64_t first;
    int64_t apart = 1;
};

/// Calls `visit.operator()<Vectors>(panels)` for tiles of so many panels, or of one at the end.
///
/// A tile takes its panels from different parts of the job, and the next tile takes their
/// neighbours. So B is read as a few long streams, which memory delivers fastest.
template <int64_t Panels, class Visit>
HWY_INLINE void for_each_tile(const product_t &job, const Visit &visit) {
    const int64_t panels = ceil_div(job.cols, panel_cols);
    const int64_t tiles = panels / Panels;
    for (int64_t tile = 0; tile < tiles; ++tile)
        visit.template operator()<2 * Panels>({tile, tiles});
    if constexpr (Panels > 1)
        for (int64_t panel = tiles * Panels; panel < panels; ++panel)
            visit.template operator()<2>({panel});
}

/// Few rows use each code once, and so wait for memory. This runs ahead of each of a tile's
/// streams, and through the next panel's header too. It asks for every line in ascending order, as
/// the hardware's own prefetcher stops at any gap.
template <int64_t Vectors>
class stream_prefetcher_t {
public:
    HWY_INLINE stream_prefetcher_t(const codes_t &codes, const uint32_t *b, int64_t panel_stride)
        : next_(reinterpret_cast<const std::byte *>(b) + distance),
          stream_bytes_(panel_stride * word_bytes), group_bytes_(codes.header_bytes_per_group) {}

    /// For so many rows of the panels.
    HWY_INLINE void step(int64_t rows = 1) { advance(rows * panel_cols * word_bytes); }
    HWY_INLINE void end_group() { advance(group_bytes_); }

private:
    /// What one stream uses up while a line is on its way from memory.
    static constexpr int64_t distance = 1024;

    HWY_INLINE void advance(int64_t bytes) {
        constexpr int into_l2 = 2;
        for (int64_t line = 0; line < bytes; line += cache_line)
            GRAFT_UNROLLED(stream, Vectors / 2)
                __builtin_prefetch(next_ + stream * stream_bytes_ + line, 0, into_l2);
        next_ += bytes;
    }

    const std::byte *next_;
    int64_t stream_bytes_;
    int64_t group_bytes_;
};

/// Reads scales or zero points group after group, for some vectors from the start of a panel.
template <int64_t Vectors>
class parameter_reader_t {
public:
    HWY_INLINE parameter_reader_t(const parameter_panels_t &panels, tile_panels_t tile)
        : row_(panels.data + tile.first * panels.panel_bytes),
          panel_bytes_(tile.apart * panels.panel_bytes), type_(panels.type) {}

    /// Moves on to the next group if this one ends.
    HWY_INLINE void read(vector_t (&values)[Vectors], bool ends_group = true) {
        const auto read_as = [&]<class T>(T /*type*/) GRAFT_LAMBDA {
            GRAFT_UNROLLED(j, Vectors)
                values[j] =
                    load(reinterpret_cast<const T *>(row_ + j / 2 * panel_bytes_) + j % 2 * lanes);
            if (ends_group) row_ += panel_cols * sizeof(T);
        };
        if (type_ == dnnl_f32) return read_as(float{});
        if (type_ == dnnl_u8) return read_as(uint8_t{});
        if (type_ == dnnl_bf16) return read_as(hwy::bfloat16_t{});
        if (type_ == dnnl_f16) return read_as(hwy::float16_t{});
        if (type_ == dnnl_s8) return read_as(int8_t{});
        GRAFT_UNROLLED(j, Vectors)
            values[j] = hn::Zero(f32s);
    }

private:
    const std::byte *row_;
    int64_t panel_bytes_;
    dnnl_data_type_t type_;
};

/// Both kinds of parameters, for one tile.
template <int64_t Vectors>
class tile_parameters_t {
public:
    HWY_INLINE tile_parameters_t(const codes_t &codes, tile_panels_t tile)
        : scales_(codes.scales, tile), zero_points_(codes.zero_points, tile), shift_(codes.shift),
          cols_apart_(tile.apart * panel_cols) {}

    HWY_INLINE void read_scales(vector_t (&values)[Vectors], bool ends_group = true) {
        scales_.read(values, ends_group);
    }
    /// Of the codes as they are packed.
    HWY_INLINE void read_zero_points(vector_t (&values)[Vectors], bool ends_group = true) {
        zero_points_.read(values, ends_group);
        if (shift_ == 0) return;
        GRAFT_UNROLLED(j, Vectors)
            values[j] += splat(static_cast<float>(shift_));
    }

    /// C += sums * scales.
    template <int64_t Rows>
    HWY_INLINE void add_scaled(const vector_t (&sums)[Rows][Vectors], float *c, int64_t c_stride,
                               bool ends_group = true) {
        vector_t scales[Vectors];
        read_scales(scales, ends_group);
        GRAFT_UNROLLED(i, Rows) {
            conceal(c);
            GRAFT_UNROLLED(j, Vectors) {
                float *to = c + j / 2 * cols_apart_ + j % 2 * lanes;
                store(hn::MulAdd(sums[i][j], scales[j], load(to)), to);
            }
            c += c_stride;
        }
    }

private:
    parameter_reader_t<Vectors> scales_;
    parameter_reader_t<Vectors> zero_points_;
    int32_t shift_;
    int64_t cols_apart_;
};

/// Clears C unless the product accumulates, for microkernels that add to C as they go.
HWY_INLINE void begin_sums(const product_t &job) {
    if (job.accumulate) return;
    for (int64_t row = 0; row < job.rows; ++row)
        for (int64_t col = 0; col < round_up(job.cols, panel_cols); col += lanes)
            store(hn::Zero(f32s), job.c + row * job.c_stride + col);
}

/// Calls `visit(begin, end, ends_group)` for stretches of k that lie within one quantization group
/// and are no longer than `longest`.
template <class Visit>
HWY_INLINE void for_each_stretch(const codes_t &codes, int64_t depth, int64_t longest,
                                 const Visit &visit) {
    int64_t k = 0;
    int64_t left_in_group = codes.group - codes.phase;
    while (k < depth) {
        const int64_t count = std::min({left_in_group, longest, depth - k});
        left_in_group -= count;
        visit(k, k + count, left_in_group == 0);
        k += count;
        if (left_in_group == 0) left_in_group = codes.group;
    }
}

} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
