// Ops that oneDNN lacks: look tokens up in a table, split each row in two and multiply the halves.
// The table is then handed over, so that the program can free it.
#include <graft/graft.hpp>

#include "example.hpp"

using namespace example;

static void gated_embedding(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t vocabulary = 100;
    constexpr int64_t half = 24;
    std::vector<int64_t> tokens = {7, 99, 0, 7, 42};
    const auto count = static_cast<int64_t>(tokens.size());

    const logical_tensor table(0, f32, {vocabulary, 2 * half}, strided, constant);
    const logical_tensor ids(1, logical_tensor::data_type::s64, logical_tensor::dims{count},
                             strided);
    const logical_tensor rows(2, f32), left(3, f32), right(4, f32),
        y(5, f32, {count, half}, strided);

    op split(1, graft::op_kind(graft_op_split), {rows}, {left, right});
    split.set_attr<int64_t>(op::attr::axis, -1);
    dnnl::graph::graph graph(cpu);
    graph.add_op(op(0, graft::op_kind(graft_op_gather), {table, ids}, {rows}));
    graph.add_op(split);
    graph.add_op(op(2, op::kind::Multiply, {left, right}, {y}));
    graph.finalize();
    const auto partitions = graph.get_partitions(graft::largest_partitions);
    check(partitions.size() == 1, "the three ops are one partition");

    floats_t weights = random_floats(vocabulary * 2 * half);
    floats_t expected;
    for (const int64_t token : tokens)
        for (int64_t i = token * 2 * half; i < token * 2 * half + half; ++i)
            expected.push_back(weights[i] * weights[i + half]);

    const auto compiled = partitions[0].compile({table, ids}, {y}, engine);
    graft::hand_over_constants(compiled, stream, {{table, engine, weights.data()}});
    weights = floats_t();

    floats_t ys(count * half);
    compiled.execute(stream, {{table, engine, nullptr}, {ids, engine, tokens.data()}},
                     {{y, engine, ys.data()}});
    stream.wait();
    check(nearly_equal(ys, expected), "the result is right, with the table freed");
}

int main() {
    return run(gated_embedding);
}
