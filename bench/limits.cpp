#include "bench/limits.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <memory>
#include <span>

#include <omp.h>
#include <sys/mman.h>

#include "base/failure.hpp"
#include "kernels/simd/dot_table.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/limits.cpp"
#include <hwy/foreach_target.h>

#include "kernels/simd/vectors-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace graft::simd::HWY_NAMESPACE {
namespace {

/// One core needs several streams to draw all the bandwidth that it can.
void read_streams(const float *data, int64_t count) {
    constexpr int64_t streams = 5;
    const int64_t length = count / streams / lanes * lanes;
    vector_t sums[streams];
    clear(sums);
    for (int64_t i = 0; i < length; i += lanes)
        GRAFT_UNROLLED(stream, streams)
            sums[stream] += load(data + stream * length + i);
    vector_t total = hn::Zero(f32s);
    GRAFT_UNROLLED(stream, streams)
        total += sums[stream];
    [[maybe_unused]] const volatile float kept = hn::ReduceSum(f32s, total);
}

const char *target_name() {
    return hwy::TargetName(HWY_TARGET);
}

} // namespace
} // namespace graft::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace graft::simd {
namespace {

HWY_EXPORT(read_streams);
HWY_EXPORT(target_name);

/// The best rate of several tries on all threads, where `work` returns what one thread has done.
template <class Work>
double best_rate(int tries, const Work &work) {
    double best = 0;
    for (int attempt = 0; attempt < tries; ++attempt) {
        const double start = omp_get_wtime();
        double done = 0;
#pragma omp parallel reduction(+ : done)
        done += work();
        best = std::max(best, done / (omp_get_wtime() - start));
    }
    return best;
}

/// Whether the row's instruction is one that the limit's products can use.
bool sets_limit(const dot_t &dot, bench::limit_t limit) {
    switch (limit) {
    case bench::limit_t::int8: return dot.arithmetic == arithmetic_t::int8;
    case bench::limit_t::int4:
        return dot.arithmetic == arithmetic_t::blocks && dot.weights == dnnl_u4;
    case bench::limit_t::bf16:
        return dot.arithmetic == arithmetic_t::bf16 || dot.weights == dnnl_f32;
    default: return dot.weights == dnnl_f32;
    }
}

/// For long enough that starting the threads does not count.
double spin_for_a_while(const dot_t &dot) {
    constexpr double seconds = 0.02;
    double operations = 0;
    for (const double end = omp_get_wtime() + seconds; omp_get_wtime() < end;)
        operations += dot.spin();
    return operations;
}

double arithmetic_peak(bench::limit_t limit) {
    double peak = 0;
    for (const dot_t &dot : dot_table())
        if (sets_limit(dot, limit) && may_use(dot.needs))
            peak = std::max(peak, best_rate(3, [&] { return spin_for_a_while(dot); }));
    return peak;
}

/// Far more than any cache holds.
constexpr size_t far_bytes = size_t{1} << 30;
constexpr int64_t far_count = far_bytes / sizeof(float);

using far_memory_t = std::unique_ptr<float, void (*)(void *)>;

/// The calling thread's part of the far memory.
std::span<float> own_part(const far_memory_t &memory) {
    const int64_t count = far_count / omp_get_num_threads();
    return {memory.get() + omp_get_thread_num() * count, static_cast<size_t>(count)};
}

far_memory_t fill_far_memory() {
    constexpr size_t huge_page = size_t{2} << 20;
    far_memory_t memory(static_cast<float *>(std::aligned_alloc(huge_page, far_bytes)), std::free);
    if (!memory) throw std::bad_alloc();
    madvise(memory.get(), far_bytes, MADV_HUGEPAGE);
    // The thread that first writes a page gets it on its own NUMA node.
#pragma omp parallel
    std::ranges::fill(own_part(memory), 1.0F);
    return memory;
}

double read_bandwidth() {
    static const far_memory_t memory = fill_far_memory();
    return best_rate(3, [] {
        const std::span<const float> part = own_part(memory);
        HWY_DYNAMIC_DISPATCH(read_streams)(part.data(), std::ssize(part));
        return static_cast<double>(part.size_bytes());
    });
}

const char *dispatched_target() {
    return HWY_DYNAMIC_DISPATCH(target_name)();
}

} // namespace
} // namespace graft::simd

namespace graft::bench {

const char *limit_name(limit_t limit) {
    constexpr const char *names[] = {"f32", "bf16", "int8", "int4", "bandwidth"};
    return names[static_cast<size_t>(limit)];
}

std::optional<limit_t> limit_named(const std::string &name) {
    for (const limit_t limit : all_limits)
        if (name == limit_name(limit)) return limit;
    return std::nullopt;
}

std::string rate_text(limit_t limit, double rate) {
    const double billions = rate / 1e9;
    if (limit == limit_t::bandwidth) return text(std::round(billions * 10) / 10, " GB/s");
    const bool is_float = limit == limit_t::f32 || limit == limit_t::bf16;
    return text(std::llround(billions), is_float ? " GFLOP/s" : " GOP/s");
}

void limits_t::measure(limit_t limit) {
    const double rate =
        limit == limit_t::bandwidth ? simd::read_bandwidth() : simd::arithmetic_peak(limit);
    rates_[limit] = std::max(rates_[limit], rate);
}

void limits_t::merge(const limits_t &other) {
    for (const auto &[limit, rate] : other.rates_)
        rates_[limit] = std::max(rates_[limit], rate);
}

const char *simd_target() {
    return simd::dispatched_target();
}

} // namespace graft::bench
#endif
