// Decoding over a growing KV cache. The cache is allocated once at full length; each step compiles
// for the part that is filled, which takes microseconds, and reads it in place through its strides.
#include "attention.hpp"

using namespace example;

static void decode(const dnnl::engine &engine, dnnl::stream &stream) {
    constexpr int64_t heads = 4, size = 64, capacity = 200;
    const logical_tensor q(0, f32, {1, heads, 1, size}, strided),
        y(1, f32, {1, heads, 1, size}, strided);
    const logical_tensor scale(2, f32, 0, strided, logical_tensor::property_type::host_scalar);
    const logical_tensor scores(5, f32), scaled(6, f32), probabilities(7, f32);
    constexpr size_t k_id = 3, v_id = 4;

    const auto partitions = partitions_of({
        op(0, op::kind::MatMul, {q, {k_id, f32}}, {scores}).set_attr(op::attr::transpose_b, true),
        op(1, op::kind::Multiply, {scores, scale}, {scaled}),
        op(2, op::kind::SoftMax, {scaled}, {probabilities}).set_attr<int64_t>(op::attr::axis, -1),
        op(3, op::kind::MatMul, {probabilities, {v_id, f32}}, {y}),
    });

    floats_t ks(heads * capacity * size), vs(ks.size()), ys(heads * size);
    float factor = 1 / std::sqrt(float{size});
    bool is_right = true;
    for (int64_t length = 1; length <= capacity; ++length) {
        for (floats_t *cache : {&ks, &vs})
            for (int64_t head = 0; head < heads; ++head)
                std::ranges::copy(random_floats(size),
                                  &(*cache)[(head * capacity + length - 1) * size]);

        const logical_tensor::dims filled = {1, heads, length, size};
        const logical_tensor::dims strides = {heads * capacity * size, capacity * size, size, 1};
        const logical_tensor k(k_id, f32, filled, strides), v(v_id, f32, filled, strides);
        floats_t qs = random_floats(heads * size);
        partitions.at(0)
            .compile({q, k, v, scale}, {y}, engine)
            .execute(stream,
                     {{q, engine, qs.data()},
                      {k, engine, ks.data()},
                      {v, engine, vs.data()},
                      tensor::make_scalar_tensor(scale, &factor)},
                     {{y, engine, ys.data()}});
        stream.wait();

        for (int64_t head = 0; head < heads; ++head) {
            const int64_t first = head * capacity * size;
            is_right &= nearly_equal(
                {ys.begin() + head * size, ys.begin() + (head + 1) * size},
                attend(&qs[head * size], &ks[first], &vs[first], length, size, factor));
        }
    }
    check(is_right, "all 200 steps are right");
}

int main() {
    return run(decode);
}
