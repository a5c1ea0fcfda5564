#include "bench/limits.hpp"

#include <algorithm>
#include <cstdlib>
#include <memory>

#include <omp.h>
#include <sys/mman.h>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/limits.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

template <int64_t Count>
HWY_INLINE void keep(const vector_t (&sums)[Count]) {
    vector_t total = hn::Zero(f32s);
    GRAFT_UNROLLED(i, Count)
        total += sums[i];
    [[maybe_unused]] const volatile float kept = hn::ReduceSum(f32s, total);
}

/// Returns the number of operations.
double spin_multiply_adds(float factor) {
    constexpr int64_t chains = 12, turns = 10'000'000;
    vector_t sums[chains];
    GRAFT_UNROLLED(i, chains)
        sums[i] = splat(static_cast<float>(i));
    for (int64_t turn = 0; turn < turns; ++turn)
        GRAFT_UNROLLED(i, chains)
            sums[i] = hn::MulAdd(sums[i], splat(factor), splat(factor));
    keep(sums);
    return 2.0 * chains * turns * lanes;
}

/// One core needs several streams to draw all the bandwidth that it can.
void read_streams(const float *data, int64_t count) {
    constexpr int64_t streams = 5;
    const int64_t length = count / streams / lanes * lanes;
    vector_t sums[streams] = {};
    for (int64_t i = 0; i < length; i += lanes)
        GRAFT_UNROLLED(stream, streams)
            sums[stream] += load(data + stream * length + i);
    keep(sums);
}

const char *target_name() {
    return hwy::TargetName(HWY_TARGET);
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft {
namespace simd {
namespace {

HWY_EXPORT(spin_multiply_adds);
HWY_EXPORT(read_streams);
HWY_EXPORT(target_name);

/// The best rate of several tries, where `work` returns what one thread has done.
template <class Work>
double best_rate(const Work &work) {
    double best = 0;
    for (int attempt = 0; attempt < 15; ++attempt) {
        const double start = omp_get_wtime();
        double done = 0;
#pragma omp parallel reduction(+ : done)
        done += work(omp_get_thread_num());
        best = std::max(best, done / (omp_get_wtime() - start));
    }
    return best;
}

bench::limits_t measure() {
    constexpr size_t bytes = size_t{512} << 20, huge_page = size_t{2} << 20;
    const std::unique_ptr<float, void (*)(void *)> data(
        static_cast<float *>(std::aligned_alloc(huge_page, bytes)), std::free);
    if (!data) throw std::bad_alloc();
    madvise(data.get(), bytes, MADV_HUGEPAGE);
    std::fill_n(data.get(), bytes / sizeof(float), 1.0F);
    const auto share = static_cast<int64_t>(bytes / sizeof(float)) / omp_get_max_threads();
    return {best_rate([&](int) { return HWY_DYNAMIC_DISPATCH(spin_multiply_adds)(*data / 2); }),
            best_rate([&](int thread) {
                HWY_DYNAMIC_DISPATCH(read_streams)(data.get() + thread * share, share);
                return static_cast<double>(share * sizeof(float));
            }),
            HWY_DYNAMIC_DISPATCH(target_name)()};
}

} // namespace
} // namespace simd

bench::limits_t bench::measure_limits() {
    return simd::measure();
}

} // namespace graft
#endif
