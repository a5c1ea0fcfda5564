// The feed-forward block of a Llama-style decoder: y = (Swish(x Wg) * x Wu) Wd.
#include "example.hpp"

using namespace example;

static void gated_mlp(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t rows = 8, width = 128, hidden = 352;
    const logical_tensor x(0, f32, {rows, width}, strided), y(1, f32, {rows, width}, strided);
    const logical_tensor w_gate(2, f32, {width, hidden}, strided, constant);
    const logical_tensor w_up(3, f32, {width, hidden}, strided, constant);
    const logical_tensor w_down(4, f32, {hidden, width}, strided, constant);
    const logical_tensor gate(5, f32), sigmoid(6, f32), swish(7, f32), up(8, f32), mixed(9, f32);

    const auto partitions = partitions_of({
        op(0, op::kind::MatMul, {x, w_gate}, {gate}),
        op(1, op::kind::Sigmoid, {gate}, {sigmoid}),
        op(2, op::kind::Multiply, {gate, sigmoid}, {swish}),
        op(3, op::kind::MatMul, {x, w_up}, {up}),
        op(4, op::kind::Multiply, {swish, up}, {mixed}),
        op(5, op::kind::MatMul, {mixed, w_down}, {y}),
    });
    check(partitions.size() == 1, "the six ops are one partition");

    floats_t xs = random_floats(rows * width), ys(rows * width);
    floats_t gates = random_floats(width * hidden, 0.15F),
             ups = random_floats(width * hidden, 0.15F);
    floats_t downs = random_floats(hidden * width, 0.1F);
    // The partition lists x twice, once for each use. Once is enough here.
    partitions[0]
        .compile({x, w_gate, w_up, w_down}, {y}, engine)
        .execute(stream,
                 {{x, engine, xs.data()},
                  {w_gate, engine, gates.data()},
                  {w_up, engine, ups.data()},
                  {w_down, engine, downs.data()}},
                 {{y, engine, ys.data()}});
    stream.wait();

    floats_t expected = multiply(xs, gates, width);
    std::ranges::transform(expected, multiply(xs, ups, width), expected.begin(),
                           [](float g, float u) { return g / (1 + std::exp(-g)) * u; });
    check(nearly_equal(ys, multiply(expected, downs, hidden)), "the result is right");
}

int main() {
    return run(gated_mlp);
}
