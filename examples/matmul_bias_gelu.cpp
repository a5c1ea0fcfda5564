// y = GELU(x W + b) in one partition. Nothing here is particular to Graft.
#include <numbers>

#include "example.hpp"

using namespace example;

static void linear_layer(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t rows = 37, depth = 96, cols = 200;
    const logical_tensor x(0, f32, {rows, depth}, strided);
    const logical_tensor w(1, f32, {depth, cols}, strided, constant);
    const logical_tensor b(2, f32, logical_tensor::dims{cols}, strided, constant);
    const logical_tensor sum(3, f32), y(4, f32, {rows, cols}, strided);

    const auto partitions = partitions_of(
        {op(0, op::kind::MatMul, {x, w, b}, {sum}), op(1, op::kind::GELU, {sum}, {y})});
    check(partitions.size() == 1, "the two ops are one partition");

    floats_t xs = random_floats(rows * depth), ws = random_floats(depth * cols, 0.2F);
    floats_t bs = random_floats(cols), ys(rows * cols);
    partitions[0]
        .compile({x, w, b}, {y}, engine)
        .execute(stream, {{x, engine, xs.data()}, {w, engine, ws.data()}, {b, engine, bs.data()}},
                 {{y, engine, ys.data()}});
    stream.wait();

    floats_t expected = multiply(xs, ws, depth);
    for (size_t i = 0; i < expected.size(); ++i) {
        const float value = expected[i] + bs[i % cols];
        expected[i] = value * (1 + std::erf(value / std::numbers::sqrt2_v<float>)) / 2;
    }
    check(nearly_equal(ys, expected), "the result is right");
}

int main() {
    return run(linear_layer);
}
