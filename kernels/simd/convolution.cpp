#include "kernels/simd/convolution.hpp"

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/finish-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The k loop is unrolled so many times. It is a power of two, so that a mask rounds down to it.
constexpr int64_t k_unroll = 4;

HWY_INLINE const float *floats_at(const void *run) {
    return static_cast<const float *>(run);
}

struct gathered_job_t {
    const product_t &product;
    gathered_t a; ///< From the run that has its first k.
    const finish_t &finish;
    bool is_last; ///< Whether this block of KC completes the sums.
};

/// Stores a tile of complete sums. `cols` counts the columns from it to the end of the result.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void finish_tile(const finish_t finish, const vector_t (&sums)[Rows][Vectors],
                            int64_t cols) {
    // Both tests are made once for the tile, so that the usual cases are straight code.
    const auto finish_all = [&](const finish_t &how, int64_t last_lanes) GRAFT_LAMBDA {
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, Vectors)
                finish_vector(how, sums[i][j], i, j * lanes, j + 1 < Vectors ? lanes : last_lanes);
    };
    if (HWY_UNLIKELY(cols < Vectors * lanes))
        finish_all(finish, cols - (Vectors - 1) * lanes);
    else if (finish.residual != nullptr)
        finish_all(finish, lanes);
    else
        finish_all({.out = finish.out,
                    .out_stride = finish.out_stride,
                    .low = finish.low,
                    .high = finish.high},
                   lanes);
}

/// Whether one run is padding for all the pixels of a tile.
template <int64_t Rows>
HWY_INLINE bool is_padding(const float *const (&runs)[Rows], const void *padding) {
    GRAFT_UNROLLED(i, Rows)
        if (runs[i] != padding) return false;
    return true;
}

/// The microkernel: a tile of up to MR rows, over one block of KC. It differs from that of a GEMM
/// in taking new addresses for the rows of A at each run. A panel of B is two vectors wide.
template <int64_t Rows, int64_t Vectors>
HWY_INLINE void gathered_tile(const gathered_job_t &job, int64_t row, int64_t col,
                              prefetcher_t &prefetcher) {
    const product_t &product = job.product;
    const int64_t panel_stride = product.panel_stride;
    const float *b = static_cast<const float *>(product.b) + col / panel_cols * panel_stride;
    float *c = product.c + row * product.c_stride + col;

    vector_t sums[Rows][Vectors];
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] =
                product.accumulate ? hn::Zero(f32s) : load(job.finish.bias + col + j * lanes);

    const void *const *runs = job.a.runs + row;
    int64_t k = job.a.first_k; // Counts within the current run.
    for (int64_t left = product.depth; left > 0; k = 0, runs += job.a.stride) {
        const float *a[Rows];
        GRAFT_UNROLLED(i, Rows)
            a[i] = floats_at(runs[i]);
        const auto step = [&](int64_t ahead) GRAFT_LAMBDA {
            vector_t weights[Vectors];
            GRAFT_UNROLLED(j, Vectors)
                weights[j] = load(b + j / 2 * panel_stride + j % 2 * lanes);
            GRAFT_UNROLLED(i, Rows) {
                const vector_t source = splat(a[i][k + ahead]);
                GRAFT_UNROLLED(j, Vectors)
                    accumulate(sums[i][j], source, weights[j]);
            }
            prefetch_panels<Vectors>(b, panel_stride);
            b += panel_cols;
        };
        const int64_t end = std::min(job.a.run_depth, k + left);
        left -= end - k;
        if (is_padding(a, job.a.padding)) {
            b += (end - k) * panel_cols;
            if (!prefetcher.is_idle()) prefetcher.advance(end - k);
            continue;
        }
        while (end - k >= k_unroll) {
            // The unrolled loop pauses only as often as the prefetcher wants to run.
            const int64_t steps = std::min((end - k) & -k_unroll, prefetcher.interval());
            if (!prefetcher.is_idle()) prefetcher.advance(steps);
#pragma GCC unroll 1
            for (const int64_t stop = k + steps; k != stop; k += k_unroll) {
                conceal(k);
                GRAFT_UNROLLED(ahead, k_unroll)
                    step(ahead);
            }
        }
#pragma GCC unroll 1
        for (; k < end; ++k)
            step(0);
    }

    // The earlier blocks are added last, so that this block's terms are not rounded to their scale.
    if (product.accumulate)
        GRAFT_UNROLLED(i, Rows)
            GRAFT_UNROLLED(j, Vectors)
                sums[i][j] += load(c + i * product.c_stride + j * lanes);
    if (job.is_last) {
        finish_tile(job.finish.from(row, col), sums, product.cols - col);
        return;
    }
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Vectors)
            store(sums[i][j], c + i * product.c_stride + j * lanes);
}

/// Covers some rows with the widest tiles that fit the registers, and the rest with narrower ones.
template <int64_t Rows>
HWY_NOINLINE void gathered_strip(const gathered_job_t &job, int64_t row, prefetcher_t &prefetcher) {
    constexpr int64_t tile_panels = panels_per_tile(max_tile_rows);
    const int64_t cols = round_up(job.product.cols, lanes);
    int64_t col = 0;
    for (; col + tile_panels * panel_cols <= cols; col += tile_panels * panel_cols)
        gathered_tile<Rows, 2 * tile_panels>(job, row, col, prefetcher);
    if constexpr (tile_panels > 1)
        if (cols - col == 3 * lanes) return gathered_tile<Rows, 3>(job, row, col, prefetcher);
    if (tile_panels > 1 && col + panel_cols <= cols) {
        gathered_tile<Rows, 2>(job, row, col, prefetcher);
        col += panel_cols;
    }
    if (col < cols) gathered_tile<Rows, 1>(job, row, col, prefetcher);
}

void multiply_gathered(const product_t &product, const gathered_t &a, const finish_t &finish,
                       bool is_last) {
    static constexpr decltype(&gathered_strip<1>) by_height[max_tile_rows] = {
        &gathered_strip<1>, &gathered_strip<2>, &gathered_strip<3>,
        &gathered_strip<4>, &gathered_strip<5>, &gathered_strip<6>};
    const int64_t first_run = a.first_k / a.run_depth;
    const gathered_t from_first_run{.runs = a.runs + first_run * a.stride,
                                    .stride = a.stride,
                                    .run_depth = a.run_depth,
                                    .first_k = a.first_k % a.run_depth,
                                    .padding = a.padding};
    const gathered_job_t job{
        .product = product, .a = from_first_run, .finish = finish, .is_last = is_last};
    for_each_strip(product, product.depth,
                   [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
                       GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
}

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

constexpr int64_t sliding_pixels = 6;

/// Neighbouring taps of neighbouring pixels read the same inputs, so each is loaded once for so
/// many `Taps`. The first reads input number `input` of the row.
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
        const range_t taps = job.taps_of(x);
        const auto have_all_taps = [&](int64_t pixels) {
            return taps.size == job.width.kernel && x + pixels <= job.outputs.end() &&
                   job.width.first_input(x + pixels - 1) + job.width.span() <= job.width.input;
        };
        const bool slides = job.width.stride == 1 && job.width.dilation == 1 &&
                            x + sliding_pixels <= job.outputs.end();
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

/// One vector of outputs, and the one vector of inputs that all their groups lie in.
struct lane_groups_t {
    int64_t first_output;
    int64_t outputs;
    int64_t first_input;
    int64_t inputs;
    /// For each lane, where the first input of its group is.
    HWY_ALIGN int32_t sources[lanes];
};

/// Takes as many outputs from `col` on as one vector of inputs can serve.
lane_groups_t lane_groups_at(const narrow_groups_t &job, int64_t col) {
    const int64_t first_group = col / job.group_outputs;
    const int64_t end_group = std::min(first_group + lanes / job.group_inputs, job.groups);
    const int64_t end_col = std::min({col + lanes, job.cols.end(), end_group * job.group_outputs});
    lane_groups_t found{.first_output = col,
                        .outputs = end_col - col,
                        .first_input = first_group * job.group_inputs,
                        .inputs = (end_group - first_group) * job.group_inputs,
                        .sources = {}};
    for (int64_t lane = 0; lane < found.outputs; ++lane) {
        const int64_t group = (col + lane) / job.group_outputs - first_group;
        found.sources[lane] = static_cast<int32_t>(group * job.group_inputs);
    }
    return found;
}

/// A permute hands each lane one input of its own group. `IsFull` if all lanes are in use.
template <int64_t Rows, bool IsFull>
HWY_INLINE void narrow_tile(const narrow_groups_t &job, const lane_groups_t &groups,
                            const gathered_t &a, const finish_t &finish, int64_t row) {
    const int64_t inputs = IsFull ? lanes : groups.inputs;
    const int64_t outputs = IsFull ? lanes : groups.outputs;
    const int64_t col = groups.first_output - job.cols.begin;
    const int64_t weights_stride = job.groups * job.group_outputs;
    const float *b = job.weights + groups.first_output;

    vector_t sums[Rows];
    GRAFT_UNROLLED(i, Rows)
        sums[i] = load(finish.bias + col);
    for (int64_t tap = 0; tap < job.taps; ++tap) {
        vector_t pixels[Rows];
        GRAFT_UNROLLED(i, Rows)
            pixels[i] = load_up_to(floats_at(a.runs[tap * a.stride + row + i]) + groups.first_input,
                                   inputs);
        auto sources = hn::Load(s32s, groups.sources);
        for (int64_t input = 0; input < job.group_inputs; ++input) {
            const vector_t weights = load_up_to(b, outputs);
            const auto indices = hn::IndicesFromVec(f32s, sources);
            GRAFT_UNROLLED(i, Rows)
                accumulate(sums[i], hn::TableLookupLanes(pixels[i], indices), weights);
            sources += hn::Set(s32s, 1);
            b += weights_stride;
        }
    }
    GRAFT_UNROLLED(i, Rows)
        finish_vector(finish, sums[i], row + i, col, outputs);
}

/// All the pixels, for one vector of outputs.
template <bool IsFull>
HWY_INLINE void narrow_column(const narrow_groups_t &job, const lane_groups_t &groups,
                              const gathered_t &a, const finish_t &finish) {
    // A row takes two registers: its pixel and its sum.
    constexpr int64_t tile_rows = has_32_registers ? 8 : 6;
    int64_t row = 0;
    for (; row + tile_rows <= job.rows; row += tile_rows)
        narrow_tile<tile_rows, IsFull>(job, groups, a, finish, row);
    for (; row + 2 <= job.rows; row += 2)
        narrow_tile<2, IsFull>(job, groups, a, finish, row);
    if (row < job.rows) narrow_tile<1, IsFull>(job, groups, a, finish, row);
}

/// For groups of one vector of outputs. One group alone has too few sums to hide the latency of an
/// FMA, so a tile spans neighbouring groups, each with broadcasts of its own.
template <int64_t Rows, int64_t Groups>
HWY_INLINE void vector_groups_tile(const narrow_groups_t &job, const gathered_t &a,
                                   const finish_t &finish, int64_t row, int64_t col) {
    const int64_t first_group = (job.cols.begin + col) / lanes;
    const int64_t first_input = first_group * job.group_inputs;
    const int64_t end_input = first_input + job.group_inputs;
    const float *b = job.weights + first_group * lanes;

    vector_t sums[Rows][Groups];
    GRAFT_UNROLLED(i, Rows)
        GRAFT_UNROLLED(j, Groups)
            sums[i][j] = load(finish.bias + col + j * lanes);
    for (int64_t tap = 0; tap < job.taps; ++tap) {
        const float *pixels[Rows];
        GRAFT_UNROLLED(i, Rows)
            pixels[i] = floats_at(a.runs[tap * a.stride + row + i]);
        for (int64_t input = first_input; input != end_input; ++input) {
            GRAFT_UNROLLED(j, Groups) {
                const vector_t weights = load(b + j * lanes);
                int64_t channel = input + j * job.group_inputs;
                conceal(channel);
                GRAFT_UNROLLED(i, Rows)
                    accumulate(sums[i][j], splat(pixels[i][channel]), weights);
            }
            b += job.groups * lanes;
        }
    }
    finish_tile(finish.from(row, col), sums, Groups * lanes);
}

/// Some pixels with all their channels, so that each cache line of the source is used whole.
template <int64_t Rows>
HWY_INLINE void vector_groups_strip(const narrow_groups_t &job, const gathered_t &a,
                                    const finish_t &finish, int64_t row) {
    int64_t col = 0;
    for (; col + 2 * lanes <= job.cols.size; col += 2 * lanes)
        vector_groups_tile<Rows, 2>(job, a, finish, row, col);
    if (col < job.cols.size) vector_groups_tile<Rows, 1>(job, a, finish, row, col);
}

HWY_INLINE void multiply_vector_groups(const narrow_groups_t &job, const gathered_t &a,
                                       const finish_t &finish) {
    int64_t row = 0;
    for (; row + max_tile_rows <= job.rows; row += max_tile_rows)
        vector_groups_strip<max_tile_rows>(job, a, finish, row);
    for (; row + 2 <= job.rows; row += 2)
        vector_groups_strip<2>(job, a, finish, row);
    if (row < job.rows) vector_groups_strip<1>(job, a, finish, row);
}

void multiply_narrow_groups(const narrow_groups_t &given, const gathered_t &windows,
                            const finish_t &how) {
    // Copies, which no store can alias.
    const narrow_groups_t job = given;
    const gathered_t a = windows;
    const finish_t finish = how;
    if (job.group_outputs == lanes) return multiply_vector_groups(job, a, finish);
    for (int64_t col = job.cols.begin; col < job.cols.end();) {
        const lane_groups_t groups = lane_groups_at(job, col);
        if (groups.inputs == lanes && groups.outputs == lanes)
            narrow_column<true>(job, groups, a, finish);
        else
            narrow_column<false>(job, groups, a, finish);
        col += groups.outputs;
    }
}

convolution_microkernels_t select_convolution(dnnl_data_type_t source) {
    switch (source) {
    case dnnl_bf16: return {.depthwise = &multiply_depthwise<hwy::bfloat16_t>};
    case dnnl_s8: return {.depthwise = &multiply_depthwise<int8_t>};
    case dnnl_u8: return {.depthwise = &multiply_depthwise<uint8_t>};
    default: return {&multiply_gathered, &multiply_depthwise<float>, &multiply_narrow_groups};
    }
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_convolution);

convolution_microkernels_t convolution_microkernels(dnnl_data_type_t source) {
    return HWY_DYNAMIC_DISPATCH(select_convolution)(source);
}

} // namespace graft::simd
#endif
