// One decoding step of a layer with 4-bit weights, which stay 4-bit in memory:
//     h = x + attention(norm(x) Wq, K, V) Wo
//     y = h + (ReLU(norm(h) Wg) * norm(h) Wu) Wd
#include "attention.hpp"

using namespace example;

namespace {

constexpr int64_t width = 128, hidden = 256, length = 50, group = 32;

/// Builds a graph, and holds the bytes of its tensors and the plain values of its weights.
struct layer_t {
    std::vector<op> ops;
    std::map<size_t, floats_t> buffers;
    std::vector<floats_t> weights; ///< As [depth, cols].
    size_t next_id = 0;
    logical_tensor last; ///< The result of the last op.

    logical_tensor input(const logical_tensor::dims &dims, floats_t values) {
        buffers[next_id] = std::move(values);
        return {next_id++, f32, dims, strided};
    }

    op &add(op::kind kind, const std::vector<logical_tensor> &inputs,
            const logical_tensor::dims &dims) {
        last = logical_tensor(next_id++, f32, dims, strided);
        return ops.emplace_back(ops.size(), kind, inputs, std::vector{last});
    }

    logical_tensor apply(op::kind kind, const std::vector<logical_tensor> &inputs,
                         int64_t cols = width) {
        add(kind, inputs, {1, cols});
        return last;
    }

    logical_tensor linear(const logical_tensor &x, int64_t depth, int64_t cols) {
        const floats_t scales = random_floats(cols * depth / group, 0.03F);
        floats_t &plain = weights.emplace_back(depth * cols), storage(cols * depth / 8);
        auto *bytes = reinterpret_cast<uint8_t *>(storage.data());
        for (int64_t i = 0; const float random : random_floats(cols * depth, 7.9F)) {
            const int code = static_cast<int>(random);
            bytes[i / 2] |= (code & 15) << i % 2 * 4; // The even element is the low half.
            plain[i % depth * cols + i / depth] = static_cast<float>(code) * scales[i / group];
            ++i;
        }
        const logical_tensor codes(next_id, logical_tensor::data_type::s4, {cols, depth}, strided,
                                   constant);
        buffers[next_id++] = storage;
        add(op::kind::DynamicDequantize, {codes, input({cols, depth / group}, scales)},
            {cols, depth})
            .set_attr<std::string>(op::attr::qtype, "per_group")
            .set_attr(op::attr::group_shape, logical_tensor::dims{1, group});
        add(op::kind::MatMul, {x, last}, {1, cols}).set_attr(op::attr::transpose_b, true);
        return last;
    }
};

floats_t normalized(floats_t x) {
    const float root =
        std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0F) / width + 1e-5F);
    for (float &value : x)
        value /= root;
    return x;
}

template <class Function>
floats_t combined(floats_t a, const floats_t &b, Function function) {
    std::ranges::transform(a, b, a.begin(), function);
    return a;
}

void decode_step(const dnnl::engine &engine, dnnl::stream &stream) {
    const floats_t xs = random_floats(width), ks = random_floats(length * width, 0.2F),
                   vs = random_floats(length * width);
    layer_t layer;
    const logical_tensor x = layer.input({1, width}, xs);
    const logical_tensor q = layer.linear(layer.apply(op::kind::RMSNorm, {x}), width, width);
    layer.add(op::kind::MatMul, {q, layer.input({length, width}, ks)}, {1, length})
        .set_attr(op::attr::transpose_b, true);
    const logical_tensor p = layer.apply(op::kind::SoftMax, {layer.last}, length);
    const logical_tensor context =
        layer.apply(op::kind::MatMul, {p, layer.input({length, width}, vs)});
    const logical_tensor h = layer.apply(op::kind::Add, {layer.linear(context, width, width), x});
    const logical_tensor n = layer.apply(op::kind::RMSNorm, {h});
    const logical_tensor gate =
        layer.apply(op::kind::ReLU, {layer.linear(n, width, hidden)}, hidden);
    const logical_tensor mixed =
        layer.apply(op::kind::Multiply, {gate, layer.linear(n, width, hidden)}, hidden);
    const logical_tensor y = layer.apply(op::kind::Add, {layer.linear(mixed, hidden, width), h});
    run_all(partitions_of(layer.ops), layer.buffers, engine, stream);

    const auto &w = layer.weights;
    const floats_t query = multiply(normalized(xs), w[0], width);
    const floats_t hs = combined(
        multiply(attend(query.data(), ks.data(), vs.data(), length, width, 1), w[1], width), xs,
        std::plus());
    const floats_t gated =
        combined(multiply(normalized(hs), w[2], width), multiply(normalized(hs), w[3], width),
                 [](float g, float u) { return std::max(g, 0.0F) * u; });
    check(nearly_equal(layer.buffers[y.get_id()],
                       combined(multiply(gated, w[4], hidden), hs, std::plus())),
          "the result is right");
}

} // namespace

int main() {
    return run(decode_step);
}
