// An Interpolate, which stock oneDNN runs, feeds a MatMul, which Graft runs. The program cannot
// tell them apart; GRAFT_VERBOSE=1 can.
#include "example.hpp"

using namespace example;

static void stretch_then_project(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t length = 20, channels = 32, cols = 48;
    const logical_tensor x(0, f32, {1, length, channels}, strided);
    const logical_tensor stretched(1, f32, {1, 2 * length, channels}, strided);
    const logical_tensor w(2, f32, {channels, cols}, strided, constant);
    const logical_tensor y(3, f32, {1, 2 * length, cols}, strided);

    op stretch(0, op::kind::Interpolate, {x}, {stretched});
    stretch.set_attr(op::attr::mode, std::string("nearest"))
        .set_attr(op::attr::scales, floats_t{2});
    const auto partitions = partitions_of({op(1, op::kind::MatMul, {stretched, w}, {y}), stretch});
    check(partitions.size() == 2 && partitions[0].get_ops()[0] == 0,
          "two partitions come in dependency order");

    std::map<size_t, floats_t> data;
    run_all(partitions, data, engine, stream);

    floats_t twice(2 * length * channels);
    for (size_t i = 0; i < twice.size(); ++i)
        twice[i] = data[x.get_id()][i / channels / 2 * channels + i % channels];
    check(nearly_equal(data[y.get_id()], multiply(twice, data[w.get_id()], channels)),
          "the result is right");
}

int main() {
    return run(stretch_then_project);
}
