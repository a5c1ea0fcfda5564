// The quantizer of weights against plain float64, on each SIMD target.
#include "kernels/quantization/weight_quantizer.hpp"

#include <bit>
#include <cmath>
#include <random>
#include <thread>

#include <hwy/targets.h>

#include "base/failure.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

/// Weights of [K, N] that every float type holds exactly, unless a test changes them.
struct weights_case_t {
    weights_case_t(int64_t code_bits, int64_t group_size, int64_t groups, int64_t channel_count)
        : bits(code_bits), group(group_size), depth(groups * group_size), channels(channel_count),
          values(depth * channels) {
        std::mt19937 generator(1);
        std::normal_distribution<float> normal;
        for (float &value : values)
            value = std::round(normal(generator) * 50) / 1024;
    }

    float &at(int64_t k, int64_t channel) { return values[k * channels + channel]; }
    double highest_code() const { return (1 << bits) - 1; }
    /// What the codes stand for.
    double target(int64_t k, int64_t channel) const {
        return double{values[k * channels + channel]} * (factors.empty() ? 1 : factors[k]);
    }

    int64_t bits;
    int64_t group;
    int64_t depth;
    int64_t channels;
    std::vector<float> values;
    std::vector<float> factors;
    std::vector<float> input_sizes;
};

struct storage_t {
    data_type_t type = dnnl_f32;
    bool has_depth_first = true;
    int64_t step = 1; ///< Between neighbours along the inner axis.
};

struct coded_weights_t {
    std::vector<uint8_t> codes;
    std::vector<uint16_t> scales;
    std::vector<uint8_t> zero_points;

    bool operator==(const coded_weights_t &) const = default;
};

coded_weights_t quantized(weights_case_t given, const storage_t &storage = {},
                          const threads_t &threads = {}) {
    const auto [type, has_depth_first, step] = storage;
    const matrix_t matrix{type, given.depth, given.channels,
                          has_depth_first ? given.channels * step : step,
                          has_depth_first ? step : given.depth * step};
    std::vector<std::byte> stored(bytes_of(type, std::ssize(given.values) * step));
    simd::converter_for(type).store({stored.data(), matrix.depth_stride, matrix.col_stride,
                                     given.values.data(), given.channels, given.depth,
                                     given.channels});

    const size_t groups = given.values.size() / given.group;
    coded_weights_t coded{std::vector<uint8_t>(given.values.size() * given.bits / 8),
                          std::vector<uint16_t>(groups), std::vector<uint8_t>(groups)};
    quantize_weights({matrix, stored.data(), given.bits, given.group, given.factors,
                      given.input_sizes, coded.codes.data(), coded.scales.data(),
                      coded.zero_points.data()},
                     threads);
    return coded;
}

double bf16_value(uint32_t bits) {
    return std::bit_cast<float>(bits << 16);
}

double decoded(const weights_case_t &given, const coded_weights_t &coded, int64_t k,
               int64_t channel) {
    const int64_t index = channel * given.depth + k;
    const int code =
        given.bits == 8 ? coded.codes[index] : coded.codes[index / 2] >> index % 2 * 4 & 15;
    return (code - coded.zero_points[index / given.group]) *
           bf16_value(coded.scales[index / given.group]);
}

/// The sum of (input size * error)^2 over one group.
double group_error(const weights_case_t &given, range_t group, int64_t channel,
                   function_ref_t<double(int64_t)> value_at) {
    double sum = 0;
    for (int64_t k = group.begin; k < group.end(); ++k) {
        const double size = given.input_sizes.empty() ? 1 : given.input_sizes[k];
        sum += std::pow(size * (value_at(k) - given.target(k, channel)), 2);
    }
    return sum;
}

/// That of the plain way: a grid that just covers the group, with the nearest scale in bf16.
double error_by_range(const weights_case_t &given, range_t group, int64_t channel) {
    double low = 0;
    double high = 0;
    for (int64_t k = group.begin; k < group.end(); ++k) {
        low = std::min(low, given.target(k, channel));
        high = std::max(high, given.target(k, channel));
    }
    if (low == high) return 0;
    const double top = given.highest_code();
    const double scale = bf16_value(
        (std::bit_cast<uint32_t>(static_cast<float>((high - low) / top)) + 0x8000) >> 16);
    const double zero = std::clamp(std::nearbyint(top / 2 - (low + high) / 2 / scale), 0.0, top);
    return group_error(given, group, channel, [&](int64_t k) {
        return std::clamp(std::round(given.target(k, channel) / scale), -zero, top - zero) * scale;
    });
}

/// Expects that no group is worse off than by its range, and returns the ratio of all errors.
double share_of_error_by_range(const weights_case_t &given, const coded_weights_t &coded) {
    double own_sum = 0;
    double plain_sum = 0;
    for (int64_t channel = 0; channel < given.channels; ++channel) {
        for (int64_t first = 0; first < given.depth; first += given.group) {
            const double own = group_error(given, {first, given.group}, channel, [&](int64_t k) {
                return decoded(given, coded, k, channel);
            });
            const double plain = error_by_range(given, {first, given.group}, channel);
            EXPECT_LE(own, 1.001 * plain) << "from " << first << " in channel " << channel;
            own_sum += own;
            plain_sum += plain;
        }
    }
    return own_sum / plain_sum;
}

void for_each_target_and_width(function_ref_t<void(int64_t bits)> test) {
    for (const int64_t target : tested_targets()) {
        use_target(target);
        for (const int64_t bits : {4, 8}) {
            SCOPED_TRACE(text(hwy::TargetName(target), ", ", bits, " bits"));
            test(bits);
        }
    }
    use_target(0);
}

TEST(WeightQuantizer, NoGroupIsWorseThanByItsRange) {
    for_each_target_and_width([](int64_t bits) {
        for (const int64_t group : {2, 32, 50, 192})
            for (const int64_t channels : {1, 3, 16, 37}) {
                const weights_case_t given(bits, group, 3, channels);
                share_of_error_by_range(given, quantized(given));
            }
        const weights_case_t given(bits, 32, 8, 40);
        EXPECT_LT(share_of_error_by_range(given, quantized(given)), 0.92);
    });
}

TEST(WeightQuantizer, TypesAndStridesChangeNothing) {
    for_each_target_and_width([](int64_t bits) {
        const weights_case_t given(bits, 34, 2, 21);
        const coded_weights_t expected = quantized(given);
        for (const data_type_t type : {dnnl_f32, dnnl_bf16, dnnl_f16})
            for (const bool has_depth_first : {false, true})
                for (const int64_t step : {1, 3})
                    EXPECT_EQ(quantized(given, {type, has_depth_first, step}), expected);
    });
}

TEST(WeightQuantizer, NorDoThreads) {
    struct spawning_threads_t final : threads_t {
        int concurrency() const override { return 3; }
        void fork(int workers, function_ref_t<work_t> work) const override {
            EXPECT_EQ(workers, 3);
            std::vector<std::jthread> threads(workers);
            for (int worker = 0; worker < workers; ++worker)
                threads[worker] = std::jthread(work, worker);
        }
    };
    const weights_case_t given(4, 64, 8, 500);
    EXPECT_EQ(quantized(given, {}, spawning_threads_t()), quantized(given));
}

TEST(WeightQuantizer, WeightsOfLargeInputsGetTheSmallErrors) {
    for_each_target_and_width([](int64_t bits) {
        weights_case_t given(bits, 32, 4, 40);
        given.factors.assign(given.depth, 1);
        given.input_sizes.assign(given.depth, 1);
        for (int64_t k = 5; k < given.depth; k += given.group) {
            given.factors[k] = 4;
            given.input_sizes[k] = 100;
        }
        EXPECT_LT(share_of_error_by_range(given, quantized(given)), 0.4);
    });
}

TEST(WeightQuantizer, InputSizesThatSayNothingCountAsEqual) {
    weights_case_t given(4, 32, 2, 5);
    const coded_weights_t expected = quantized(given);
    for (const float size : {0.0F, -1e30F, 1e-30F, NAN, HUGE_VALF}) {
        given.input_sizes.assign(given.depth, size);
        EXPECT_EQ(quantized(given), expected) << size;
    }
}

TEST(WeightQuantizer, TakesAnyMagnitudeAndOneSignAlone) {
    for_each_target_and_width([](int64_t bits) {
        weights_case_t given(bits, 32, 2, 6);
        for (int64_t k = 0; k < given.depth; ++k) {
            given.at(k, 0) *= 1e-30F;
            given.at(k, 1) = given.at(k, 1) * 1e30F * 1.5e9F;
            given.at(k, 2) = std::abs(given.at(k, 2)) + 1;
            given.at(k, 3) = -std::abs(given.at(k, 3));
            given.at(k, 4) = 0.3F;
        }
        given.at(7, 5) = 1e20F;
        share_of_error_by_range(given, quantized(given));
    });
}

TEST(WeightQuantizer, ZerosStayAndWhatIsNotFiniteSpoilsOnlyItsGroup) {
    for_each_target_and_width([](int64_t bits) {
        weights_case_t given(bits, 32, 2, 4);
        for (int64_t k = 0; k < given.depth; ++k) {
            given.at(k, 0) = 0;
            given.at(k, 1) = k % 2 == 0 ? 0 : 1e-44F;
        }
        given.at(40, 2) = 0;
        const coded_weights_t finite = quantized(given);
        given.at(3, 2) = NAN;
        given.at(31, 3) = -HUGE_VALF;
        const coded_weights_t coded = quantized(given);

        EXPECT_EQ(decoded(given, coded, 40, 2), 0);
        for (int64_t k = 0; k < given.depth; ++k) {
            for (const int64_t channel : {0, 1})
                EXPECT_EQ(decoded(given, coded, k, channel), 0);
            for (const int64_t channel : {2, 3})
                EXPECT_THAT(decoded(given, coded, k, channel),
                            testing::NanSensitiveDoubleEq(
                                k < given.group ? NAN : decoded(given, finite, k, channel)));
        }
    });
}

TEST(WeightQuantizer, RefusesWhatItCannotStore) {
    EXPECT_THROW(quantized({5, 32, 1, 1}), failure_t);
    EXPECT_THROW(quantized({4, 33, 2, 1}), failure_t);
    weights_case_t given(4, 32, 2, 1);
    given.input_sizes = {1, 2};
    EXPECT_THROW(quantized(given), failure_t);
    given.input_sizes.clear();
    given.group = 48;
    EXPECT_THROW(quantized(given), failure_t);
}

} // namespace
} // namespace graft::test
