// A MaxPool, which stock oneDNN runs, feeds a MatMul, which Graft runs. The program cannot tell
// them apart; GRAFT_VERBOSE=1 can.
#include "example.hpp"

using namespace example;

static void pool_then_project(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t length = 20, channels = 32, cols = 48;
    const logical_tensor x(0, f32, {1, length, channels}, strided);
    const logical_tensor pooled(1, f32, {1, length / 2, channels}, strided);
    const logical_tensor w(2, f32, {channels, cols}, strided, constant);
    const logical_tensor y(3, f32, {1, length / 2, cols}, strided);

    op pool(0, op::kind::MaxPool, {x}, {pooled});
    pool.set_attr(op::attr::kernel, logical_tensor::dims{2})
        .set_attr(op::attr::strides, logical_tensor::dims{2})
        .set_attr(op::attr::pads_begin, logical_tensor::dims{0})
        .set_attr(op::attr::pads_end, logical_tensor::dims{0});
    const auto partitions = partitions_of({op(1, op::kind::MatMul, {pooled, w}, {y}), pool});
    check(partitions.size() == 2 && partitions[0].get_ops()[0] == 0,
          "two partitions come in dependency order");

    std::map<size_t, floats_t> data;
    run_all(partitions, data, engine, stream);

    floats_t maxima(length / 2 * channels);
    for (size_t i = 0; i < maxima.size(); ++i) {
        const size_t first = i / channels * 2 * channels + i % channels;
        maxima[i] = std::max(data[x.get_id()][first], data[x.get_id()][first + channels]);
    }
    check(nearly_equal(data[y.get_id()], multiply(maxima, data[w.get_id()], channels)),
          "the result is right");
}

int main() {
    return run(pool_then_project);
}
