#include "kernels/simd/window_dots.hpp"

#include "kernels/simd/dot_table.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/window_dots.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/finish-inl.hpp"
#include "kernels/simd/inner_products-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// Each pixel of a tile has four sums and a vector of A.
constexpr int64_t tile_pixels = has_32_registers ? 6 : 3;

/// The windows of a tile's pixels times some columns, with a partial sum in each lane. Past the
/// last pixel that one is repeated.
template <int64_t Cols>
HWY_NOINLINE void window_tile(const product_t &job, const gathered_t &a, int64_t row, int64_t col) {
    const int64_t last_pixel = job.rows - 1 - row;
    const int64_t b_stride = job.b_stride;
    const float *b = static_cast<const float *>(job.b) + col * b_stride;
    vector_t sums[tile_pixels][dot_nr];
    clear_tile(sums);

    const void *const *runs = a.runs + row;
    int64_t k = a.first_k; // Counts within the current run.
    for (int64_t left = job.depth; left > 0; k = 0, runs += a.stride) {
        const float *pixels[tile_pixels];
        GRAFT_UNROLLED(i, tile_pixels)
            pixels[i] = static_cast<const float *>(runs[std::min(i, last_pixel)]);
        const int64_t end = std::min(a.run_depth, k + left);
        left -= end - k;
        if (is_padding(pixels, a.padding)) {
            b += end - k;
            continue;
        }
        const auto step = [&](int64_t count, const auto &load_some) GRAFT_LAMBDA {
            vector_t sources[tile_pixels];
            GRAFT_UNROLLED(i, tile_pixels)
                sources[i] = load_some(pixels[i] + k);
            GRAFT_UNROLLED(j, Cols) {
                const vector_t weights = load_some(b + j * b_stride);
                GRAFT_UNROLLED(i, tile_pixels)
                    accumulate(sums[i][j], sources[i], weights);
            }
            k += count;
            b += count;
        };
        while (end - k >= lanes)
            step(lanes, [](const float *from) GRAFT_LAMBDA { return load(from); });
        if (const int64_t rest = end - k; rest > 0)
            step(rest, [=](const float *from) GRAFT_LAMBDA { return load_first(from, rest); });
    }

    const hn::Full128<float> four;
    GRAFT_UNROLLED(i, tile_pixels) {
        if (i > last_pixel) break;
        float *c = job.c + (row + i) * job.c_stride + col;
        const auto totals = totals_of_four(sums[i]);
        hn::StoreU(job.accumulate ? totals + hn::LoadU(four, c) : totals, four, c);
    }
}

void multiply_windows(const product_t &job, const gathered_t &windows, const finish_t &how,
                      bool is_last) {
    static constexpr decltype(&window_tile<1>) by_width[dot_nr] = {
        &window_tile<1>, &window_tile<2>, &window_tile<3>, &window_tile<4>};
    const gathered_t a = windows.from_first_run();
    for (int64_t row = 0; row < job.rows; row += tile_pixels)
        for (int64_t col = 0; col < job.cols; col += dot_nr)
            by_width[std::min(dot_nr, job.cols - col) - 1](job, a, row, col);
    if (!is_last) return;

    const finish_t finish = how; // No store can alias a copy.
    for (int64_t col = 0; col < job.cols; col += lanes) {
        const int64_t count = job.cols - col;
        const vector_t bias = load(finish.bias + col);
        for (int64_t row = 0; row < job.rows; ++row)
            finish_vector(finish, load_up_to(job.c + row * job.c_stride + col, count) + bias, row,
                          col, count);
    }
}

window_dots_t select_window_dots() {
    return &multiply_windows;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_window_dots);

window_dots_t window_dots() {
    return HWY_DYNAMIC_DISPATCH(select_window_dots)();
}

} // namespace graft::simd
#endif
