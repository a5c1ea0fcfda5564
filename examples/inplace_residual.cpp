// residual += x W, in one buffer, because the compiled partition offers that pair.
#include "example.hpp"

using namespace example;

static void add_in_place(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t rows = 50, depth = 64, cols = 72;
    const logical_tensor x(0, f32, {rows, depth}, strided),
        w(1, f32, {depth, cols}, strided, constant);
    const logical_tensor residual(2, f32, {rows, cols}, strided), y(3, f32, {rows, cols}, strided);
    const logical_tensor product(4, f32);

    const auto partitions = partitions_of({op(0, op::kind::MatMul, {x, w}, {product}),
                                           op(1, op::kind::Add, {product, residual}, {y})});
    const auto compiled = partitions.at(0).compile({x, w, residual}, {y}, engine);
    check(compiled.get_inplace_ports() == std::vector{std::pair(residual.get_id(), y.get_id())},
          "the result may overwrite the residual");

    floats_t xs = random_floats(rows * depth), ws = random_floats(depth * cols, 0.2F);
    floats_t buffer = random_floats(rows * cols), expected = multiply(xs, ws, depth);
    std::ranges::transform(expected, buffer, expected.begin(), std::plus());

    compiled.execute(
        stream, {{x, engine, xs.data()}, {w, engine, ws.data()}, {residual, engine, buffer.data()}},
        {{y, engine, buffer.data()}});
    stream.wait();
    check(nearly_equal(buffer, expected), "the buffer holds the sum");
}

int main() {
    return run(add_in_place);
}
