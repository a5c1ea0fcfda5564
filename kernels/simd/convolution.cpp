#include "kernels/simd/convolution.hpp"

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/convolution.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/finish-inl.hpp"
#include "kernels/simd/one_vector-inl.hpp"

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

    one_vector_sums_t<Rows> one_vector;
    const void *const *runs = job.a.runs + row;
    int64_t k = job.a.first_k; // Counts within the current run.
    for (int64_t left = product.depth; left > 0; k = 0, runs += job.a.stride) {
        const float *a[Rows];
        GRAFT_UNROLLED(i, Rows)
            a[i] = floats_at(runs[i]);
        const auto step = [&](const auto &source_of) GRAFT_LAMBDA {
            constexpr int64_t at_once = vectors_of_b_at_once(Vectors);
            GRAFT_UNROLLED(turn, Vectors / at_once) {
                const int64_t first = turn * at_once;
                vector_t weights[at_once];
                GRAFT_UNROLLED(j, at_once)
                    weights[j] = load(b + (first + j) / 2 * panel_stride + (first + j) % 2 * lanes);
                GRAFT_UNROLLED(i, Rows)
                    accumulate_row<fma_t>(sums[i] + first, source_of(a[i]), weights);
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
        if constexpr (Vectors == 1) {
            if (!prefetcher.is_idle()) prefetcher.advance(end - k);
            GRAFT_UNROLLED(i, Rows)
                a[i] += k;
            one_vector.add(a, b, panel_cols, end - k);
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
                    step([&](const float *run)
                             GRAFT_LAMBDA { return word_of_four(run + k, ahead); });
            }
        }
#pragma GCC unroll 1
        for (; k < end; ++k)
            step([&](const float *run) GRAFT_LAMBDA { return splat(run[k]); });
    }

    if constexpr (Vectors == 1) one_vector.add_to(sums);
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
    const gathered_job_t job{
        .product = product, .a = a.from_first_run(), .finish = finish, .is_last = is_last};
    for_each_strip<f32_by_fma_t<float>>(
        product, product.depth,
        [&](int64_t row, int64_t rows, prefetcher_t &prefetcher)
            GRAFT_LAMBDA { by_height[rows - 1](job, row, prefetcher); });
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
        const float *runs[Rows];
        GRAFT_UNROLLED(i, Rows)
            runs[i] = floats_at(a.runs[tap * a.stride + row + i]);
        if (is_padding(runs, a.padding)) {
            b += job.group_inputs * weights_stride;
            continue;
        }
        vector_t pixels[Rows];
        GRAFT_UNROLLED(i, Rows)
            pixels[i] = load_up_to(runs[i] + groups.first_input, inputs);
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

/// For groups of one vector of outputs.
template <int64_t Rows>
HWY_INLINE void vector_group_tile(const narrow_groups_t &job, const gathered_t &a,
                                  const finish_t &finish, int64_t row, int64_t col) {
    const int64_t group = (job.cols.begin + col) / lanes;
    const int64_t b_stride = job.groups * lanes;
    const float *b = job.weights + group * lanes;
    one_vector_sums_t<Rows> running;
    for (int64_t tap = 0; tap < job.taps; ++tap) {
        const float *pixels[Rows];
        GRAFT_UNROLLED(i, Rows)
            pixels[i] = floats_at(a.runs[tap * a.stride + row + i]);
        if (is_padding(pixels, a.padding)) {
            b += job.group_inputs * b_stride;
            continue;
        }
        GRAFT_UNROLLED(i, Rows)
            pixels[i] += group * job.group_inputs;
        running.add(pixels, b, b_stride, job.group_inputs);
    }
    vector_t sums[Rows][1];
    GRAFT_UNROLLED(i, Rows)
        sums[i][0] = load(finish.bias + col);
    running.add_to(sums);
    finish_tile(finish.from(row, col), sums, lanes);
}

/// A cache line of channels at a time, whose weights then stay in L1 for all the pixels.
HWY_INLINE void multiply_vector_groups(const narrow_groups_t &job, const gathered_t &a,
                                       const finish_t &finish) {
    constexpr int64_t line = cache_line / sizeof(float);
    for (int64_t first = 0; first < job.cols.size; first += line) {
        int64_t row = 0;
        const auto run_strips = [&]<int64_t Rows>() GRAFT_LAMBDA {
            for (; row + Rows <= job.rows; row += Rows)
                for (int64_t col = first; col < std::min(first + line, job.cols.size); col += lanes)
                    vector_group_tile<Rows>(job, a, finish, row, col);
        };
        run_strips.template operator()<max_tile_rows>();
        run_strips.template operator()<4>();
        run_strips.template operator()<1>();
    }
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

convolution_microkernels_t select_convolution() {
    return {&multiply_gathered, &multiply_narrow_groups};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_convolution);

convolution_microkernels_t convolution_microkernels() {
    return HWY_DYNAMIC_DISPATCH(select_convolution)();
}

} // namespace graft::simd
#endif
