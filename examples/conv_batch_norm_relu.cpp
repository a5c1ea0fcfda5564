// Convolution, BatchNorm and ReLU as one kernel. The statistics are constants, so they are folded
// into the weights once, in the constant cache.
#include "convolution.hpp"

using namespace example;

static void normalized_layer(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t side = 12, channels = 24;
    constexpr float epsilon = 1e-5F;
    enum name_t : uint8_t { image, weights, gain, beta, mean, variance, sum, normalized, result };
    const auto activation = [](name_t id) {
        return logical_tensor(id, f32, {1, side, side, channels}, strided);
    };
    const auto vector = [](name_t id) {
        return logical_tensor(id, f32, logical_tensor::dims{channels}, strided, constant);
    };

    op norm(1, op::kind::BatchNormInference,
            {activation(sum), vector(gain), vector(beta), vector(mean), vector(variance)},
            {activation(normalized)});
    norm.set_attr(op::attr::epsilon, epsilon);
    const auto partitions = partitions_of(
        {convolution(0, activation(image),
                     {weights, f32, {3, 3, channels, channels}, strided, constant},
                     activation(sum)),
         norm, op(2, op::kind::ReLU, {activation(normalized)}, {activation(result)})});
    check(partitions.size() == 1, "the three ops are one partition");

    std::map<size_t, floats_t> data = {{variance, floats_t(channels, 4)}};
    run_all(partitions, data, engine, stream);

    floats_t expected = convolve(data[image], data[weights], side, channels);
    for (size_t i = 0; i < expected.size(); ++i) {
        const auto of = [&](name_t id) { return data[id][i % channels]; };
        expected[i] = std::max(
            (expected[i] - of(mean)) / std::sqrt(of(variance) + epsilon) * of(gain) + of(beta),
            0.0F);
    }
    check(nearly_equal(data[result], expected), "the result is right");
}

int main() {
    return run(normalized_layer);
}
