// A backward op, which stock oneDNN runs, feeds a MatMul, which Graft runs. The program cannot tell
// them apart; GRAFT_VERBOSE=1 can.
#include "example.hpp"

using namespace example;

static void propagate_gradient(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t rows = 20, depth = 32, cols = 48;
    const logical_tensor x(0, f32, {rows, depth}, strided);
    const logical_tensor gradient(1, f32, {rows, depth}, strided);
    const logical_tensor masked(2, f32, {rows, depth}, strided);
    const logical_tensor w(3, f32, {depth, cols}, strided, constant);
    const logical_tensor y(4, f32, {rows, cols}, strided);

    op mask(0, op::kind::ReLUBackward, {x, gradient}, {masked});
    mask.set_attr(op::attr::use_dst, false);
    const auto partitions = partitions_of({op(1, op::kind::MatMul, {masked, w}, {y}), mask});
    check(partitions.size() == 2 && partitions[0].get_ops()[0] == 0,
          "two partitions come in dependency order");

    std::map<size_t, floats_t> data;
    run_all(partitions, data, engine, stream);

    floats_t expected = data[gradient.get_id()];
    for (size_t i = 0; i < expected.size(); ++i)
        if (data[x.get_id()][i] <= 0) expected[i] = 0;
    check(nearly_equal(data[y.get_id()], multiply(expected, data[w.get_id()], depth)),
          "the result is right");
}

int main() {
    return run(propagate_gradient);
}
