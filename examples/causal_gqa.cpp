// Grouped-query attention with a causal mask that is never stored: eight ops, one kernel.
#include "attention.hpp"

using namespace example;

static void prefill(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t groups = 2, heads_per_group = 4, length = 100, size = 32;
    const logical_tensor::dims query_dims = {1, groups, heads_per_group, length, size};
    const logical_tensor::dims key_dims = {1, groups, 1, length, size};
    const logical_tensor q(0, f32, query_dims, strided), y(1, f32, query_dims, strided);
    const logical_tensor k(2, f32, key_dims, strided), v(3, f32, key_dims, strided);
    const logical_tensor scale(4, f32, logical_tensor::dims{1}, strided),
        fill(5, f32, logical_tensor::dims{1}, strided);
    const logical_tensor scores(6, f32), scaled(7, f32), masked(8, f32), probabilities(9, f32);
    const logical_tensor row(10, logical_tensor::data_type::s32),
        col(11, logical_tensor::data_type::s32);
    const logical_tensor keep(12, logical_tensor::data_type::boolean);

    const auto partitions = partitions_of({
        op(0, op::kind::MatMul, {q, k}, {scores}).set_attr(op::attr::transpose_b, true),
        op(1, op::kind::Multiply, {scores, scale}, {scaled}),
        op(2, op::kind::GenIndex, {scaled}, {row}).set_attr<int64_t>(op::attr::axis, -2),
        op(3, op::kind::GenIndex, {scaled}, {col}).set_attr<int64_t>(op::attr::axis, -1),
        op(4, op::kind::GreaterEqual, {row, col}, {keep}),
        op(5, op::kind::Select, {keep, scaled, fill}, {masked}),
        op(6, op::kind::SoftMax, {masked}, {probabilities}).set_attr<int64_t>(op::attr::axis, -1),
        op(7, op::kind::MatMul, {probabilities, v}, {y}),
    });
    check(partitions.size() == 1, "the eight ops are one partition");

    floats_t qs = random_floats(groups * heads_per_group * length * size), ys(qs.size());
    floats_t ks = random_floats(groups * length * size), vs = random_floats(groups * length * size);
    float factor = 1 / std::sqrt(float{size}), minus_infinity = -INFINITY;
    partitions[0]
        .compile({q, k, v, scale, fill}, {y}, engine)
        .execute(stream,
                 {{q, engine, qs.data()},
                  {k, engine, ks.data()},
                  {v, engine, vs.data()},
                  {scale, engine, &factor},
                  {fill, engine, &minus_infinity}},
                 {{y, engine, ys.data()}});
    stream.wait();

    floats_t expected;
    for (int64_t query = 0; query < groups * heads_per_group * length; ++query) {
        const int64_t group = query / (heads_per_group * length) * length * size;
        const floats_t one =
            attend(&qs[query * size], &ks[group], &vs[group], query % length + 1, size, factor);
        expected.insert(expected.end(), one.begin(), one.end());
    }
    check(nearly_equal(ys, expected), "each query attends to the keys up to its own");
}

int main() {
    return run(prefill);
}
