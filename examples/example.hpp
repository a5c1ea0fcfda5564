// What the C++ examples share: test data, plain loops to check against, and a main().
#pragma once

#include <algorithm>
#include <cmath>
#include <iostream>
#include <map>
#include <random>
#include <stdexcept>
#include <vector>

#include <oneapi/dnnl/dnnl_graph.hpp>

namespace example {

using dnnl::graph::logical_tensor;
using dnnl::graph::op;
using dnnl::graph::tensor;
using floats_t = std::vector<float>;

constexpr auto cpu = dnnl::engine::kind::cpu;
constexpr auto f32 = logical_tensor::data_type::f32;
constexpr auto strided = logical_tensor::layout_type::strided;
constexpr auto constant = logical_tensor::property_type::constant;

inline floats_t random_floats(int64_t count, float bound = 1) {
    static std::mt19937 generator(1);
    std::uniform_real_distribution<float> distribution(-bound, bound);
    floats_t values(count);
    std::ranges::generate(values, [&] { return distribution(generator); });
    return values;
}

/// [rows, depth] times [depth, cols].
inline floats_t multiply(const floats_t &a, const floats_t &b, size_t depth) {
    const size_t cols = b.size() / depth;
    floats_t product(a.size() / depth * cols);
    for (size_t i = 0; i < product.size(); ++i) {
        double sum = 0;
        for (size_t k = 0; k < depth; ++k)
            sum += double{a[i / cols * depth + k]} * b[k * cols + i % cols];
        product[i] = static_cast<float>(sum);
    }
    return product;
}

inline void check(bool condition, const char *claim) {
    if (!condition) throw std::runtime_error(std::string("not so: ") + claim);
    std::cout << "ok: " << claim << '\n';
}

inline bool nearly_equal(const floats_t &actual, const floats_t &expected) {
    return std::ranges::equal(actual, expected,
                              [](float a, float b) { return std::abs(a - b) < 1e-4F; });
}

inline std::vector<dnnl::graph::partition> partitions_of(const std::vector<op> &ops) {
    dnnl::graph::graph graph(cpu);
    for (const op &each : ops)
        graph.add_op(each);
    graph.finalize();
    return graph.get_partitions();
}

/// Compiles and executes each partition in turn. A tensor that `data` lacks starts out random.
inline void run_all(const std::vector<dnnl::graph::partition> &partitions,
                    std::map<size_t, floats_t> &data, const dnnl::engine &engine,
                    dnnl::stream &stream) {
    const auto tensors_for = [&](const std::vector<logical_tensor> &ports) {
        std::vector<tensor> tensors;
        for (const logical_tensor &port : ports) {
            const auto count = static_cast<int64_t>(port.get_mem_size() / sizeof(float));
            floats_t &values = data.try_emplace(port.get_id(), random_floats(count)).first->second;
            tensors.emplace_back(port, engine, values.data());
        }
        return tensors;
    };
    for (const auto &partition : partitions) {
        const auto inputs = partition.get_input_ports(), outputs = partition.get_output_ports();
        partition.compile(inputs, outputs, engine)
            .execute(stream, tensors_for(inputs), tensors_for(outputs));
        stream.wait();
    }
}

inline int run(void (*body)(const dnnl::engine &, dnnl::stream &)) {
    try {
        // The cache is off by default. With it, constant weights are packed only once.
        dnnl::graph::set_constant_tensor_cache(1);
        const dnnl::engine engine(cpu, 0);
        dnnl::stream stream(engine);
        body(engine, stream);
        return 0;
    } catch (const std::exception &error) {
        std::cerr << error.what() << '\n';
        return 1;
    }
}

} // namespace example
