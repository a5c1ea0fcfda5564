#include "kernels/simd/planes.hpp"

#include <array>

#include "kernels/simd/prefetcher.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/simd/planes.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/folds-inl.hpp"
#include "kernels/simd/tiles-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// An outer product, as in a GEMM whose rows of B lie at the offsets.
template <int64_t Outputs, int64_t Vectors>
HWY_INLINE void convolve_tile(const plane_job_t &job, const plane_filter_t &filter,
                              int64_t position) {
    vector_t sums[Outputs][Vectors];
    GRAFT_UNROLLED(i, Outputs)
        GRAFT_UNROLLED(j, Vectors)
            sums[i][j] = splat(filter.bias[i]);
    const float *weights = filter.weights;
    for (const int32_t offset : job.offsets) {
        const float *source = job.source + position + offset;
        conceal(source);
        vector_t pixels[Vectors];
        GRAFT_UNROLLED(j, Vectors)
            pixels[j] = load(source + j * lanes);
        GRAFT_UNROLLED(i, Outputs) {
            const vector_t weight = splat(weights[i]);
            GRAFT_UNROLLED(j, Vectors)
                sums[i][j] = hn::MulAdd(pixels[j], weight, sums[i][j]);
        }
        weights += filter.weights_stride;
    }
    walk_tile<Outputs, Vectors>(job.result + position, filter.result_stride,
                                [&](int64_t i, int64_t j, float *to)
                                    GRAFT_LAMBDA { store(sums[i][j], to); });
}

/// Eight or more independent sums cover the latency of an FMA.
template <int64_t Outputs, int64_t Vectors>
HWY_NOINLINE void convolve_run(const plane_job_t job, const plane_filter_t filter) {
    static_assert(Vectors * lanes <= plane_overrun);
    for (int64_t position = 0; position < job.positions; position += Vectors * lanes)
        convolve_tile<Outputs, Vectors>(job, filter, position);
}

constexpr int64_t most_outputs = has_32_registers ? 8 : 4;

void convolve_planes(const plane_job_t &job, const plane_filter_t &filter) {
    static constexpr auto by_outputs =
        []<int64_t... Less>(std::integer_sequence<int64_t, Less...>) {
            return std::array{&convolve_run<Less + 1, std::max<int64_t>(8 / (Less + 1), 3)>...};
        }(std::make_integer_sequence<int64_t, most_outputs>());
    by_outputs[filter.outputs - 1](job, filter);
}

template <class Fold>
void pool_planes(const plane_job_t &given) {
    const plane_job_t job = given; // No store can alias a copy.
    constexpr int64_t vectors = 4;
    for (int64_t position = 0; position < job.positions; position += vectors * lanes) {
        Fold folds[vectors];
        for (const int32_t offset : job.offsets)
            GRAFT_UNROLLED(j, vectors)
                folds[j].add(load(job.source + position + offset + j * lanes));
        GRAFT_UNROLLED(j, vectors)
            store(folds[j].result(static_cast<float>(job.offsets.size())),
                  job.result + position + j * lanes);
    }
}

plane_microkernels_t select_planes() {
    return {most_outputs, &convolve_planes, &pool_planes<maximum_t>, &pool_planes<average_t>};
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {

HWY_EXPORT(select_planes);

plane_microkernels_t plane_microkernels() {
    return HWY_DYNAMIC_DISPATCH(select_planes)();
}

} // namespace graft::simd
#endif
