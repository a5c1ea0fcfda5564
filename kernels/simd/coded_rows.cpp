#include "kernels/simd/coded_rows.hpp"
#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/coded_rows.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// So many rows of codes stay in L1 while all tiles pass over them. That also keeps short the two
/// sums of sum(a s code) - sum(a s zero point), which may be far larger than their difference.
constexpr int64_t chunk_depth = 128;

/// Some rows of A over one chunk, with the parameters of one group of columns folded in.
template <int64_t Rows>
struct folded_t {
    HWY_ALIGN float scaled[Rows][chunk_depth]; ///< a * scale
    float offsets[Rows];                       ///< -sum(a * scale * zero point)
};

template <int64_t Rows>
HWY_INLINE void fold(const product_t &job, int64_t row, range_t k, const float *scales,
                     const float *zero_points, folded_t<Rows> &folded) {
    vector_t offsets[Rows][1];
    clear_tile(offsets);
    for (int64_t at = 0; at < k.size; at += lanes) {
        const vector_t scale = load_up_to(scales + k.begin + at, k.size - at);
        const vector_t zero_point = load_up_to(zero_points + k.begin + at, k.size - at);
        GRAFT_UNROLLED(i, Rows) {
            const auto *a = reinterpret_cast<const float *>(job.a + (row + i) * job.a_stride);
            const vector_t scaled = load_up_to(a + k.begin + at, k.size - at) * scale;
            store(scaled, folded.scaled[i] + at);
            offsets[i][0] = hn::NegMulAdd(scaled, zero_point, offsets[i][0]);
        }
    }
    GRAFT_UNROLLED(i, Rows)
        folded.offsets[i] = hn::ReduceSum(f32s, offsets[i][0]);
}

/// One tile of C takes the outer products of a chunk.
template <class T, int64_t Rows>
HWY_NOINLINE void add_chunk(const folded_t<Rows> &a, const T *codes, int64_t row_stride,
                            int64_t depth, float *c, int64_t c_stride, bool accumulate) {
    vector_t sums[Rows][2];
    GRAFT_UNROLLED(i, Rows)
        sums[i][0] = sums[i][1] = splat(a.offsets[i]);
#pragma GCC unroll 2
    for (int64_t k = 0; k < depth; ++k, codes += row_stride) {
        const vector_t weights[2] = {load(codes), load(codes + lanes / elements_in<T>)};
        GRAFT_UNROLLED(i, Rows)
            accumulate_row<fma_t>(sums[i], splat(a.scaled[i][k]), weights);
    }
    walk_tile<Rows, 2>(c, c_stride, [&](int64_t i, int64_t j, float *to) GRAFT_LAMBDA {
        store(accumulate ? sums[i][j] + load(to) : sums[i][j], to);
    });
}

template <class T, int64_t Rows>
HWY_NOINLINE void coded_strip(const transfer_t &codes, const grouped_t &groups,
                              const product_t &job, int64_t row, range_t k,
                              prefetcher_t &prefetcher) {
    const int64_t row_stride = codes.row_stride / elements_in<T>;
    const T *first = static_cast<const T *>(codes.data) + k.begin * row_stride;
    folded_t<Rows> folded;
    int64_t parameter = 0;
    int64_t group_end = groups.cols - groups.col_phase;
    for (int64_t col = 0; col < job.cols; group_end += groups.cols, parameter += groups.col_step) {
        fold(job, row, k, groups.scales + parameter, groups.zero_points + parameter, folded);
        for (; col < std::min(group_end, job.cols); col += panel_cols) {
            prefetcher.advance(Rows * k.size);
            add_chunk(folded, first + col / elements_in<T>, row_stride, k.size,
                      job.c + row * job.c_stride + col, job.c_stride,
                      job.accumulate || k.begin > 0);
        }
    }
}

template <class T>
void multiply_coded_rows(const transfer_t &codes, const grouped_t &groups, const product_t &job) {
    // Eight sums leave registers for decoding.
    constexpr int64_t most_rows = 4;
    static constexpr decltype(&coded_strip<T, 1>) by_height[most_rows] = {
        &coded_strip<T, 1>, &coded_strip<T, 2>, &coded_strip<T, 3>, &coded_strip<T, 4>};
    prefetcher_t prefetcher(job.ahead, job.rows * job.depth * (job.cols / panel_cols));
    for (int64_t chunk = 0; chunk * chunk_depth < job.depth; ++chunk) {
        const range_t k = range_t::block(chunk, chunk_depth, job.depth);
        for (int64_t row = 0; row < job.rows; row += most_rows)
            by_height[std::min(most_rows, job.rows - row) - 1](codes, groups, job, row, k,
                                                               prefetcher);
    }
}

coded_rows_t select_coded_rows(dnnl_data_type_t type) {
    switch (type) {
    case dnnl_s4: return &multiply_coded_rows<nibbles_t<true>>;
    case dnnl_u4: return &multiply_coded_rows<nibbles_t<false>>;
    case dnnl_s8: return &multiply_coded_rows<int8_t>;
    default: return &multiply_coded_rows<uint8_t>;
    }
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_coded_rows);

coded_rows_t coded_rows_for(dnnl_data_type_t type) {
    return HWY_DYNAMIC_DISPATCH(select_coded_rows)(type);
}

} // namespace graft::simd
#endif
