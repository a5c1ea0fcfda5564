#include "kernels/quantization/weight_quantizer.hpp"

#include <cmath>
#include <vector>

#include "base/failure.hpp"
#include "kernels/simd/group_rounding.hpp"

namespace graft {
namespace {

using simd::rounded_channels;

/// For the cost model: seven trials of ten vector instructions, and the way in and out.
constexpr double cycles_per_searched_weight = 4;
/// Input sizes are estimates, so no weight is given up altogether.
constexpr float least_input_share = 1.0F / 256;

void check_quantization(const weight_quantization_t &job) {
    const int64_t depth = job.matrix.depth;
    require(is_float(job.matrix.type), "only floats can be quantized");
    require(job.bits == 4 || job.bits == 8, "codes have 4 or 8 bits, not ", job.bits);
    require(job.group > 0 && depth % job.group == 0 && job.group * job.bits % 8 == 0, "groups of ",
            job.group, " do not cut a depth of ", depth, " into whole bytes");
    for (const std::span<const float> vector : {job.factors, job.input_sizes})
        require(vector.empty() || std::ssize(vector) == depth, "a vector of ", vector.size(),
                " does not fit a depth of ", depth);
}

/// The squares of the sizes, as shares of the largest. One that is not finite counts as that.
std::vector<float> importance_of(std::span<const float> input_sizes, int64_t depth) {
    float largest = 0;
    for (const float size : input_sizes)
        if (std::isfinite(size)) largest = std::max(largest, std::abs(size));

    std::vector<float> importance(depth, 1.0F);
    for (size_t k = 0; k < input_sizes.size(); ++k) {
        const float share = std::max(std::abs(input_sizes[k]) / largest, least_input_share);
        if (std::isfinite(share)) importance[k] = share * share;
    }
    return importance;
}

/// Takes a band of channels through f32, a group at a time.
class band_quantizer_t {
public:
    explicit band_quantizer_t(const weight_quantization_t &job)
        : job_(job), factors_(job.factors.begin(), job.factors.end()),
          importance_(importance_of(job.input_sizes, job.matrix.depth)),
          round_(simd::group_rounder_for(job.bits)), weights_(simd::converter_for(job.matrix.type)),
          bytes_(simd::converter_for(dnnl_u8)), scales_(simd::converter_for(dnnl_bf16)) {
        factors_.resize(job.matrix.depth, 1.0F);
    }

    /// The weights of a group, its scales and its zero points.
    int64_t scratch_floats() const { return (job_.group + 2) * rounded_channels; }

    void quantize(range_t channels, float *scratch) const {
        const matrix_t &matrix = job_.matrix;
        const int64_t groups = matrix.depth / job_.group;
        const int64_t code_bytes = job_.group * job_.bits / 8;
        float *const scales = scratch + job_.group * rounded_channels;
        float *const zero_points = scales + rounded_channels;
        auto *const weights = static_cast<std::byte *>(const_cast<void *>(job_.weights));

        for (int64_t group = 0; group < groups; ++group) {
            const int64_t k = group * job_.group;
            weights_.load({.data = weights + matrix.offset(k, channels.begin),
                           .row_stride = matrix.depth_stride,
                           .col_stride = matrix.col_stride,
                           .floats = scratch,
                           .floats_stride = rounded_channels,
                           .rows = job_.group,
                           .cols = channels.size});
            round_({scratch, job_.group, &factors_[k], &importance_[k], scales, zero_points});

            // Into a result that has so many elements for each group.
            const auto transposed = [&]<class T>(float *floats, T *result, int64_t elements) {
                return simd::transfer_t{.data =
                                            result + (channels.begin * groups + group) * elements,
                                        .row_stride = 1,
                                        .col_stride = groups * elements,
                                        .floats = floats,
                                        .floats_stride = rounded_channels,
                                        .rows = elements,
                                        .cols = channels.size};
            };
            bytes_.store(transposed(scratch, static_cast<uint8_t *>(job_.codes), code_bytes));
            scales_.store(transposed(scales, static_cast<uint16_t *>(job_.scales), 1));
            bytes_.store(transposed(zero_points, static_cast<uint8_t *>(job_.zero_points), 1));
        }
    }

private:
    weight_quantization_t job_;
    std::vector<float> factors_;
    std::vector<float> importance_;
    simd::group_rounder_t round_;
    simd::converter_t weights_;
    simd::converter_t bytes_;
    simd::converter_t scales_;
};

} // namespace

void quantize_weights(const weight_quantization_t &job, const threads_t &threads) {
    check_quantization(job);
    const band_quantizer_t quantizer(job);
    const int64_t channels = job.matrix.cols;
    const double cycles =
        static_cast<double>(channels * job.matrix.depth) * cycles_per_searched_weight;
    const split_t split{.workers = workers_for(cycles, threads.concurrency()),
                        .tasks = ceil_div(channels, rounded_channels)};

    // A page between the workers keeps the prefetchers of one off the lines of the next.
    constexpr int64_t gap = 4096 / sizeof(float);
    const int64_t stride = quantizer.scratch_floats() + gap;
    std::vector<float> scratch(split.workers * stride);
    threads.parallel_for(split, [&](int64_t band, int worker) {
        quantizer.quantize(range_t::block(band, rounded_channels, channels),
                           &scratch[worker * stride]);
    });
}

} // namespace graft
