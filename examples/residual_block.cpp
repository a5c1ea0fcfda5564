// A ResNet block, relu(conv(relu(conv(x))) + x), as one partition that works in x's own buffer.
#include "convolution.hpp"

using namespace example;

static void residual_block(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t side = 14, channels = 32;
    const logical_tensor::dims image = {1, side, side, channels},
                               filter = {3, 3, channels, channels};
    const logical_tensor x(0, f32, image, strided), y(1, f32, image, strided);
    const logical_tensor w1(2, f32, filter, strided, constant),
        w2(3, f32, filter, strided, constant);
    const logical_tensor first(4, f32), hidden(5, f32), second(6, f32), sum(7, f32);

    const auto partitions =
        partitions_of({convolution(0, x, w1, first), op(1, op::kind::ReLU, {first}, {hidden}),
                       convolution(2, hidden, w2, second), op(3, op::kind::Add, {second, x}, {sum}),
                       op(4, op::kind::ReLU, {sum}, {y})});
    check(partitions.size() == 1, "the block is one partition");
    const auto compiled = partitions[0].compile({x, w1, w2}, {y}, engine);
    check(compiled.get_inplace_ports() == std::vector{std::pair(x.get_id(), y.get_id())},
          "the result may overwrite the input");

    floats_t buffer = random_floats(side * side * channels);
    floats_t ws1 = random_floats(9 * channels * channels, 0.1F),
             ws2 = random_floats(9 * channels * channels, 0.1F);
    floats_t expected = convolve(buffer, ws1, side, channels);
    std::ranges::replace_if(expected, [](float value) { return value < 0; }, 0.0F);
    expected = convolve(expected, ws2, side, channels);
    std::ranges::transform(expected, buffer, expected.begin(),
                           [](float a, float b) { return std::max(a + b, 0.0F); });

    compiled.execute(
        stream, {{x, engine, buffer.data()}, {w1, engine, ws1.data()}, {w2, engine, ws2.data()}},
        {{y, engine, buffer.data()}});
    stream.wait();
    check(nearly_equal(buffer, expected), "the buffer holds the result");
}

int main() {
    return run(residual_block);
}
