#include "kernels/simd/depthwise.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/depthwise.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/finish-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// A depthwise job, as a copy that no store can alias. The source has elements of type T.
template <class T, bool HasZeroPoint>
struct depthwise_job_t : depthwise_t {
    using element_t = T;
    static constexpr bool has_codes = std::is_integral_v<T>;

    finish_t finish;

    /// Of codes, this is code - zero point.
    HWY_INLINE vector_t load_source(const T *from, int64_t count) const {
        const vector_t values = load_up_to(from, count);
        return HasZeroPoint ? values - splat(codes.zero_point) : values;
    }
    HWY_INLINE vector_t with_bias(vector_t sum, int64_t col) const {
        return hn::MulAdd(sum, splat(codes.scale), load(finish.bias + col));
    }
    template <int64_t Pixels, int64_t Vectors>
    HWY_INLINE void start(vector_t (&sums)[Pixels][Vectors], int64_t col) const {
        GRAFT_UNROLLED(i, Pixels)
            GRAFT_UNROLLED(j, Vectors)
                sums[i][j] = has_codes ? hn::Zero(f32s) : load(finish.bias + col + j * lanes);
    }
    template <int64_t Pixels, int64_t Vectors>
    HWY_INLINE void end(vector_t (&sums)[Pixels][Vectors], int64_t x, int64_t col,
                        int64_t last_lanes) const {
        if constexpr (has_codes)
            GRAFT_UNROLLED(i, Pixels)
                GRAFT_UNROLLED(j, Vectors)
                    sums[i][j] = with_bias(sums[i][j], col + j * lanes);
        finish_tile(finish.from(x - outputs.begin, col), sums, (Vectors - 1) * lanes + last_lanes);
    }
    /// The taps of a row of the window that output `x` finds in the source.
    HWY_INLINE range_t taps_of(int64_t x) const {
        range_t taps = {0, width.kernel};
        const int64_t first = width.first_input(x);
        while (taps.size > 0 && first + taps.begin * width.dilation < 0)
            taps = {taps.begin + 1, taps.size - 1};
        while (taps.size > 0 && first + (taps.end() - 1) * width.dilation >= width.input)
            --taps.size;
        return taps;
    }
    HWY_INLINE const float *weights_at(uint64_t col) const {
        return weights + col / panel_cols * panel_stride + col % panel_cols;
    }
    /// Calls `visit(source, weights)` for those taps of each row, for output `x` and from channel
    /// `col` on.
    template <class Visit>
    HWY_INLINE void for_each_tap(int64_t x, range_t taps, int64_t col, const Visit &visit) const {
        const int64_t first_input = width.first_input(x) + taps.begin * width.dilation;
        const int64_t first = first_input * pixel_stride + col;
        const float *of_row = weights_at(col) + taps.begin * panel_cols;
        for (const std::byte *row : rows) {
            const float *b = std::exchange(of_row, of_row + width.kernel * panel_cols);
            if (row == nullptr) continue;
            int64_t at = first;
#pragma GCC unroll 1
            for (const float *end = b + taps.size * panel_cols; b != end; b += panel_cols) {
                const T *source = reinterpret_cast<const T *>(row) + at;
                conceal(source);
                visit(source, b);
                at += width.dilation * pixel_stride;
            }
        }
    }
};

/// Depthwise convolution is bound by loads, so several pixels share each vector of weights. Only a
/// tile of one vector may have fewer than all lanes in `last_lanes`.
template <int64_t Pixels, int64_t Vectors, class Job>
HWY_INLINE void depthwise_tile(const Job &job, int64_t x, range_t taps, int64_t col,
                               int64_t last_lanes = lanes) {
    vector_t sums[Pixels][Vectors];
    job.start(sums, col);
    const int64_t step = job.width.stride * job.pixel_stride;
    job.for_each_tap(x, taps, col, [&](const auto *source, const float *b) GRAFT_LAMBDA {
        GRAFT_UNROLLED(j, Vectors) {
            const vector_t weights = load(b + j / 2 * job.panel_stride + j % 2 * lanes);
            GRAFT_UNROLLED(i, Pixels)
                sums[i][j] = hn::MulAdd(job.load_source(source + i * step + j * lanes, last_lanes),
                                        weights, sums[i][j]);
        }
    });
    job.end(sums, x, col, last_lanes);
}

/// All channels of some pixels that have the same taps. Tiles have up to twelve sums, which leaves
/// room in sixteen registers.
template <int64_t Pixels, class Job>
HWY_NOINLINE void depthwise_strip(const Job &given, int64_t x, range_t taps) {
    const Job job = given;
    constexpr int64_t widest = Pixels == 1 ? 8 : 4;
    int64_t col = 0;
    for (; col + widest * lanes <= job.channels; col += widest * lanes)
        depthwise_tile<Pixels, widest>(job, x, taps, col);
    for (; col + panel_cols <= job.channels; col += panel_cols)
        depthwise_tile<Pixels, 2>(job, x, taps, col);
    for (; col < job.channels; col += lanes)
        depthwise_tile<Pixels, 1>(job, x, taps, col, std::min(lanes, job.channels - col));
}

/// With two vectors each, they make twelve sums.
constexpr int64_t sliding_pixels = 6;

/// Neighbouring taps of neighbouring pixels read the same inputs, so each is loaded once for so
/// many `Taps`. The first reads input number `input` of the row. `AtEdge`, some inputs may be
/// padding.
template <int64_t Taps, bool AtEdge, int64_t Vectors, class Job>
HWY_INLINE void slide_taps(const Job &job, vector_t (&sums)[sliding_pixels][Vectors],
                           const typename Job::element_t *row, int64_t input, const float *b,
                           int64_t last_lanes) {
    GRAFT_UNROLLED(j, Vectors) {
        vector_t weights[Taps];
        GRAFT_UNROLLED(tap, Taps)
            weights[tap] = load(b + tap * panel_cols + j * lanes);
        int64_t at = input * job.pixel_stride + j * lanes;
        GRAFT_UNROLLED(i, sliding_pixels + Taps - 1) {
            conceal(at);
            // One comparison does for both ends, as a negative input becomes a huge one.
            if (!AtEdge ||
                static_cast<uint64_t>(input + i) < static_cast<uint64_t>(job.width.input)) {
                const vector_t source = job.load_source(row + at, last_lanes);
                GRAFT_UNROLLED(tap, Taps)
                    if (tap <= i && i - tap < sliding_pixels)
                        accumulate(sums[i - tap][j], source, weights[tap]);
            }
            at += job.pixel_stride;
        }
    }
}

template <int64_t Vectors, bool AtEdge, class Job>
HWY_INLINE void sliding_tile(const Job &job, int64_t x, int64_t col, int64_t last_lanes = lanes) {
    // With the sums and a source, their weights fill sixteen registers.
    constexpr int64_t together = 3;
    vector_t sums[sliding_pixels][Vectors];
    job.start(sums, col);
    const float *of_row = job.weights_at(col);
    for (const std::byte *bytes : job.rows) {
        const float *b = std::exchange(of_row, of_row + job.width.kernel * panel_cols);
        if (bytes == nullptr) continue;
        const auto *row = reinterpret_cast<const Job::element_t *>(bytes) + col;
        int64_t input = job.width.first_input(x);
#pragma GCC unroll 1
        for (; of_row - b >= together * panel_cols; b += together * panel_cols, input += together)
            slide_taps<together, AtEdge>(job, sums, row, input, b, last_lanes);
#pragma GCC unroll 1
        for (; b != of_row; b += panel_cols, ++input)
            slide_taps<1, AtEdge>(job, sums, row, input, b, last_lanes);
    }
    job.end(sums, x, col, last_lanes);
}

/// Without stride and dilation.
template <bool AtEdge, class Job>
HWY_NOINLINE void sliding_strip(const Job &given, int64_t x) {
    const Job job = given;
    int64_t col = 0;
    for (; col + panel_cols <= job.channels; col += panel_cols)
        sliding_tile<2, AtEdge>(job, x, col);
    for (; col < job.channels; col += lanes)
        sliding_tile<1, AtEdge>(job, x, col, std::min(lanes, job.channels - col));
}

/// For a filter with more taps than one f32 sum holds accurately.
template <class Job>
HWY_NOINLINE void long_depthwise(const Job job) {
    for (int64_t x = job.outputs.begin; x < job.outputs.end(); ++x) {
        for (int64_t col = 0; col < job.channels; col += lanes) {
            const int64_t count = job.channels - col;
            long_sum_t sum;
            job.for_each_tap(x, job.taps_of(x), col,
                             [&](const auto *source, const float *b) GRAFT_LAMBDA {
                                 sum.add(job.load_source(source, count) * load(b));
                             });
            finish_vector(job.finish, job.with_bias(sum.total(), col), x - job.outputs.begin, col,
                          count);
        }
    }
}

template <class T, bool HasZeroPoint = false>
void multiply_depthwise(const depthwise_t &given, const finish_t &finish) {
    // Its subtraction is one of four instructions for each tap, and after a ReLU there is none.
    if constexpr (std::is_integral_v<T> && !HasZeroPoint)
        if (given.codes.zero_point != 0) return multiply_depthwise<T, true>(given, finish);
    const depthwise_job_t<T, HasZeroPoint> job{given, finish};
    if (std::ssize(job.rows) * job.width.kernel > long_sum_t::least_terms)
        return long_depthwise(job);

    for (int64_t x = job.outputs.begin; x < job.outputs.end();) {
        // A last strip may overlap the one before it, unless it would add a residual twice.
        const bool may_slide = job.width.stride == 1 && job.width.dilation == 1;
        if (may_slide && job.finish.residual == nullptr && job.outputs.size >= sliding_pixels &&
            job.outputs.end() - x >= sliding_pixels / 2)
            x = std::min(x, job.outputs.end() - sliding_pixels);
        const range_t taps = job.taps_of(x);
        const auto have_all_taps = [&](int64_t pixels) {
            return taps.size == job.width.kernel && x + pixels <= job.outputs.end() &&
                   job.width.first_input(x + pixels - 1) + job.width.span() <= job.width.input;
        };
        const bool slides = may_slide && x + sliding_pixels <= job.outputs.end();
        if (slides && have_all_taps(sliding_pixels))
            sliding_strip<false>(job, std::exchange(x, x + sliding_pixels));
        else if (slides)
            sliding_strip<true>(job, std::exchange(x, x + sliding_pixels));
        else if (have_all_taps(3))
            depthwise_strip<3>(job, std::exchange(x, x + 3), taps);
        else
            depthwise_strip<1>(job, x++, taps);
    }
}

depthwise_microkernel_t select_depthwise(dnnl_data_type_t source) {
    switch (source) {
    case dnnl_bf16: return &multiply_depthwise<hwy::bfloat16_t>;
    case dnnl_s8: return &multiply_depthwise<int8_t>;
    case dnnl_u8: return &multiply_depthwise<uint8_t>;
    default: return &multiply_depthwise<float>;
    }
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_depthwise);

depthwise_microkernel_t depthwise_microkernel(dnnl_data_type_t source) {
    return HWY_DYNAMIC_DISPATCH(select_depthwise)(source);
}

} // namespace graft::simd
#endif
