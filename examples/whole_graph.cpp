// A two-layer network on graft::runner, at two batch sizes.
#include "example.hpp"
#include "graft/runner.hpp"

using namespace example;

static void run_network(const dnnl::engine & /*engine*/, dnnl::stream & /*stream*/) {
    constexpr int64_t width = 48, hidden = 96, classes = 20;
    const logical_tensor x(0, f32, {DNNL_GRAPH_UNKNOWN_DIM, width}, strided), sum(1, f32),
        active(2, f32), y(3, f32);
    const logical_tensor w1(4, f32, {width, hidden}, strided, constant),
        w2(5, f32, {hidden, classes}, strided, constant);
    floats_t ws1 = random_floats(width * hidden, 0.2F), ws2 = random_floats(hidden * classes, 0.2F);

    dnnl::graph::graph graph(cpu);
    graph.add_op(op(0, op::kind::MatMul, {x, w1}, {sum}));
    graph.add_op(op(1, op::kind::Abs, {sum}, {active}));
    graph.add_op(op(2, op::kind::MatMul, {active, w2}, {y}));
    graft::runner network(graph);

    for (const int64_t batch : {1, 17}) {
        network.set_shape(x.get_id(), {batch, width});
        floats_t xs = random_floats(batch * width),
                 ys(network.describe(y.get_id()).get_mem_size() / sizeof(float));
        network.run({{x.get_id(), xs.data()},
                     {w1.get_id(), ws1.data()},
                     {w2.get_id(), ws2.data()},
                     {y.get_id(), ys.data()}});

        floats_t expected = multiply(xs, ws1, width);
        for (float &value : expected)
            value = std::abs(value);
        check(nearly_equal(ys, multiply(expected, ws2, hidden)), "the result is right");
    }
}

int main() {
    return run(run_network);
}
