#include "kernels/simd/winograd.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/winograd.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/finish-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// The transforms of F(Tile, 3) along one axis, in the usual letters:
///   weights  u = G g
///   input    v = B^T d
///   output   y = A^T m, where m sums u * v over the input channels.
/// The points p and -p share their terms of even and of odd degree: `even1` and `odd1` for p = 1.
template <int64_t Tile>
struct line_t;

/// Interpolates at 0, 1, -1 and infinity.
template <>
struct line_t<2> {
    static HWY_INLINE void weights(const vector_t (&g)[3], vector_t (&u)[4]) {
        const vector_t even = (g[0] + g[2]) * splat(0.5F);
        const vector_t odd = g[1] * splat(0.5F);
        u[0] = g[0];
        u[1] = even + odd;
        u[2] = even - odd;
        u[3] = g[2];
    }
    static HWY_INLINE void input(const vector_t (&d)[4], vector_t (&v)[4]) {
        v[0] = d[0] - d[2];
        v[1] = d[2] + d[1];
        v[2] = d[2] - d[1];
        v[3] = d[3] - d[1];
    }
    static HWY_INLINE void output(const vector_t (&m)[4], vector_t (&y)[2]) {
        y[0] = m[0] + m[1] + m[2];
        y[1] = m[1] - m[2] + m[3];
    }
};

/// Interpolates at 0, 1, -1, 2, -2 and infinity.
template <>
struct line_t<4> {
    static HWY_INLINE void weights(const vector_t (&g)[3], vector_t (&u)[6]) {
        const vector_t even1 = g[0] + g[2];
        const vector_t even2 = hn::MulAdd(splat(4), g[2], g[0]);
        const vector_t odd2 = g[1] + g[1];
        u[0] = g[0] * splat(0.25F);
        u[1] = (even1 + g[1]) * splat(-1.0F / 6);
        u[2] = (even1 - g[1]) * splat(-1.0F / 6);
        u[3] = (even2 + odd2) * splat(1.0F / 24);
        u[4] = (even2 - odd2) * splat(1.0F / 24);
        u[5] = g[2];
    }
    static HWY_INLINE void input(const vector_t (&d)[6], vector_t (&v)[6]) {
        const vector_t even1 = hn::NegMulAdd(splat(4), d[2], d[4]);
        const vector_t odd1 = hn::NegMulAdd(splat(4), d[1], d[3]);
        const vector_t even2 = d[4] - d[2];
        const vector_t odd2 = d[3] - d[1];
        v[0] = hn::MulAdd(splat(4), d[0] - d[2], even2);
        v[1] = even1 + odd1;
        v[2] = even1 - odd1;
        v[3] = hn::MulAdd(splat(2), odd2, even2);
        v[4] = hn::NegMulAdd(splat(2), odd2, even2);
        v[5] = hn::NegMulAdd(splat(4), odd2, d[5] - d[3]);
    }
    static HWY_INLINE void output(const vector_t (&m)[6], vector_t (&y)[4]) {
        const vector_t even1 = m[1] + m[2];
        const vector_t odd1 = m[1] - m[2];
        const vector_t even2 = m[3] + m[4];
        const vector_t odd2 = m[3] - m[4];
        y[0] = m[0] + even1 + even2;
        y[1] = hn::MulAdd(splat(2), odd2, odd1);
        y[2] = hn::MulAdd(splat(4), even2, even1);
        y[3] = hn::MulAdd(splat(8), odd2, odd1) + m[5];
    }
};

/// Applies a line's transform down the columns of `get(y, x)`, then along the rows. It hands the
/// results to `put(y, x, value)` in row-major order.
template <int64_t From, int64_t To, void (*Line)(const vector_t (&)[From], vector_t (&)[To]),
          class Get, class Put>
HWY_INLINE void transform(const Get &get, const Put &put) {
    vector_t halfway[To][From];
    GRAFT_UNROLLED(x, From) {
        vector_t column[From];
        vector_t result[To];
        GRAFT_UNROLLED(y, From)
            column[y] = get(y, x);
        Line(column, result);
        GRAFT_UNROLLED(y, To)
            halfway[y][x] = result[y];
    }
    GRAFT_UNROLLED(y, To) {
        vector_t result[To];
        Line(halfway[y], result);
        GRAFT_UNROLLED(x, To)
            put(y, x, result[x]);
    }
}

template <int64_t Tile>
void transform_weights(const float *taps, int64_t tap_stride, int64_t count, float *points,
                       int64_t point_stride) {
    constexpr int64_t side = Tile + 2;
    for (int64_t i = 0; i < count; i += lanes)
        transform<3, side, line_t<Tile>::weights>(
            [&](int64_t y, int64_t x)
                GRAFT_LAMBDA { return load(taps + (3 * y + x) * tap_stride + i); },
            [&](int64_t y, int64_t x, vector_t value)
                GRAFT_LAMBDA { store(value, points + (y * side + x) * point_stride + i); });
}

/// Calls `visit(col, count)` for each vector of a row. Only the last count is not a constant.
template <class Visit>
HWY_INLINE void for_each_vector(int64_t cols, const Visit &visit) {
    int64_t col = 0;
    for (; col + lanes <= cols; col += lanes)
        visit(col, lanes);
    if (col < cols) visit(col, cols % lanes);
}

template <int64_t Tile>
void transform_input(const void *const *pixels, int64_t pixel_stride, int64_t channels,
                     float *points, int64_t point_stride) {
    constexpr int64_t side = Tile + 2;
    const float *tile[side * side];
    for (int64_t i = 0; i < side * side; ++i)
        tile[i] = static_cast<const float *>(pixels[i * pixel_stride]);
    for_each_vector(channels, [&](int64_t col, int64_t count) GRAFT_LAMBDA {
        float *to = points + col;
        transform<side, side, line_t<Tile>::input>(
            [&](int64_t y, int64_t x)
                GRAFT_LAMBDA { return load_up_to(tile[y * side + x] + col, count); },
            [&](int64_t, int64_t, vector_t value) GRAFT_LAMBDA {
                store(value, to);
                to += point_stride;
            });
    });
}

template <int64_t Tile>
void transform_output(const float *points, int64_t point_stride, int64_t channels,
                      const finish_t &how, int64_t row_pixels, int64_t height, int64_t width) {
    constexpr int64_t side = Tile + 2;
    const finish_t finish = how; // No store can alias a copy.
    for_each_vector(channels, [&](int64_t col, int64_t count) GRAFT_LAMBDA {
        const vector_t bias = load(finish.bias + col);
        transform<side, Tile, line_t<Tile>::output>(
            [&](int64_t y, int64_t x)
                GRAFT_LAMBDA { return load(points + (y * side + x) * point_stride + col); },
            [&](int64_t y, int64_t x, vector_t sum) GRAFT_LAMBDA {
                if (y < height && x < width)
                    finish_vector(finish, sum + bias, y * row_pixels + x, col, count);
            });
    });
}

template <int64_t Tile>
constexpr winograd_t transforms = {&transform_weights<Tile>, &transform_input<Tile>,
                                   &transform_output<Tile>};

winograd_t select_winograd(int64_t tile) {
    return tile == 2 ? transforms<2> : transforms<4>;
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_winograd);

winograd_t winograd_for(int64_t tile) {
    return HWY_DYNAMIC_DISPATCH(select_winograd)(tile);
}

} // namespace graft::simd
#endif
