#include "bench/serving.hpp"

#include <cstdio>
#include <fstream>
#include <iomanip>
#include <list>

#include <unistd.h>

#include "backend/core/partition.hpp"
#include "base/failure.hpp"
#include "graft/runner.hpp"
#include "harness/builder.hpp"

#include "bench/timing.hpp"
#include "harness/runner.hpp"

namespace graft::bench {
namespace {

using namespace harness;
using floats_t = std::vector<float>;

constexpr int64_t width = 2048, unknown = DNNL_GRAPH_UNKNOWN_DIM;
constexpr double weight_mebibytes = 16;
std::filesystem::path workloads;

double resident_mebibytes() {
    double pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / (1 << 20);
}

/// Tensor 0 times tensor 1 is tensor 2.
graph_file_t linear_layer(size_t op_id = 0) {
    builder_t g;
    g.linear(g.input({unknown, width}), width, width);
    graph_file_t file = g.file();
    file.ops[0].id = op_id;
    return file;
}

struct linear_data_t {
    floats_t source = floats_t(200 * width, 1), weights = floats_t(width * width, 1),
             result = floats_t(200 * width);

    float run(runner &layer, int64_t rows = 32) {
        layer.set_shape(0, {rows, width});
        layer.run({{0, source.data()}, {1, weights.data()}, {2, result.data()}});
        return result[0];
    }
};

/// Tensors 0 to 3 are the queries, the keys, the scale and the values.
graph_file_t decoding_step() {
    builder_t g;
    const size_t q = g.input({1, 8, 1, 64}), k = g.input({1, 8, unknown, 64}), scale = g.input({1}),
                 v = g.input({1, 8, unknown, 64});
    g.op(MatMul,
         {g.softmax(g.op(Multiply, {g.op(MatMul, {q, k}, {{attr_t::transpose_b, true}}), scale})),
          v});
    return g.file();
}

double growth_over_row_counts() {
    linear_data_t data;
    runner layer = runner_of(linear_layer());
    const double before = resident_mebibytes();
    for (int64_t rows = 1; rows <= 200; ++rows)
        data.run(layer, rows);
    return (resident_mebibytes() - before) / weight_mebibytes;
}

double growth_over_reloads() {
    linear_data_t data;
    std::list<runner> layers;
    for (size_t load = 0; load < 8; ++load)
        layers.push_back(runner_of(linear_layer(load)));
    const double before = resident_mebibytes();
    for (runner &layer : layers)
        data.run(layer);
    return (resident_mebibytes() - before) / weight_mebibytes;
}

double held_after_models() {
    std::vector<linear_data_t> models(20);
    const double before = resident_mebibytes();
    for (size_t id = 0; linear_data_t &data : models) {
        runner layer = runner_of(linear_layer(id++));
        data.run(layer);
    }
    return resident_mebibytes() - before;
}

double growth_over_decoding() {
    constexpr int64_t steps = 2000;
    floats_t cache(8 * steps * 64, 0.1F), result(8 * 64);
    runner step = runner_of(decoding_step());
    const double before = resident_mebibytes();
    for (int64_t length = 1; length <= steps; ++length) {
        for (const size_t id : {1, 3})
            step.set_shape(id, {1, 8, length, 64});
        step.run({{0, cache.data()},
                  {1, cache.data()},
                  {2, cache.data()},
                  {3, cache.data()},
                  {step.outputs()[0], result.data()}});
    }
    return resident_mebibytes() - before;
}

/// The largest image comes first, so that its activations do not count.
double growth_over_image_sizes() {
    graph_file_t file = read_graph(workloads / "models/resnet50.json");
    file.ops.erase(std::ranges::find(file.ops, kind_t::AvgPool, &op_t::kind), file.ops.end());
    const size_t image = file.ops[0].inputs[0].id;
    open_inner_shapes(file);
    runner network = runner_of(file);

    constexpr int64_t largest = 263;
    network.set_shape(image, {1, largest, largest, 3});
    std::list<floats_t> memory;
    runner::buffers buffers;
    for (const auto &ids : {network.inputs(), network.outputs()})
        for (const size_t id : ids)
            buffers[id] =
                memory.emplace_back(network.describe(id).get_mem_size() / sizeof(float), 1e-3F)
                    .data();
    network.run(buffers);
    const double before = resident_mebibytes();
    for (int64_t side = largest - 1; side > largest - 200; --side) {
        network.set_shape(image, {1, side, side * 7 % 200 + largest - 199, 3});
        network.run(buffers);
    }
    return resident_mebibytes() - before;
}

/// The median time to compile the graph's one partition, with each unknown dim at a new size.
double compile_microseconds(const graph_file_t &file) {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    const api::partition partition = to_api(file).get_partitions().at(0);
    const std::vector outputs = partition.get_output_ports();
    std::vector<double> times;
    for (int64_t size = 100; size < 400; ++size) {
        std::vector inputs = partition.get_input_ports();
        for (api::logical_tensor &input : inputs) {
            shape_t shape = input.get_dims();
            std::ranges::replace(shape, unknown, size);
            input = {input.get_id(), input.get_data_type(), shape,
                     api::logical_tensor::layout_type::strided, input.get_property_type()};
        }
        times.push_back(1e6 * seconds_of([&] { partition.compile(inputs, outputs, engine); }));
    }
    return median(times);
}

/// Every partition compiles again for each length, as in a program that does not track what has
/// changed. The result is the share of one run, in percent.
double decoder_compile_percent() {
    graph_file_t file = read_graph(workloads / "models/w4_decoder_step.json");
    open_inner_shapes(file);
    runner_t declared(file);
    declared.run();
    std::vector<double> run_times(50);
    for (double &time : run_times)
        time = seconds_of([&] { declared.run(); });

    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    constexpr int64_t declared_length = 1024;
    constexpr size_t cache_rank = 5;
    std::vector<double> compile_times;
    for (int64_t length = declared_length + 1; length < declared_length + 300; ++length) {
        double seconds = 0;
        for (const api::partition &partition : declared.partitions()) {
            std::vector<api::logical_tensor> inputs;
            for (const api::logical_tensor &port : partition.get_input_ports()) {
                logical_tensor_t input = declared.storage(port.get_id()).description();
                dims_t dims = dims_of(input);
                if (dims.size() == cache_rank && dims[3] == declared_length) {
                    dims[3] = length;
                    input = described(input, {input.data_type, dims, dense_strides(dims)});
                }
                inputs.emplace_back(input);
            }
            const std::vector outputs = partition.get_output_ports();
            seconds += seconds_of([&] { partition.compile(inputs, outputs, engine); });
        }
        compile_times.push_back(seconds);
    }
    return 100 * median(compile_times) / median(run_times);
}

/// Layers of eight ops.
graph_file_t deep_model(int64_t ops) {
    builder_t g;
    size_t x = g.input({8, 16});
    for (int64_t made = 0; made < ops; made += 8)
        x = g.op(Add, {g.op(RMSNorm, {g.gated_mlp(x, 16, 32)}), x});
    return g.file();
}

template <int64_t Ops>
double partitioning_seconds() {
    api::graph graph = to_api(deep_model(Ops));
    return seconds_of([&] { graph.get_partitions(); });
}

double core_partitioning_seconds() {
    graph_file_t file = deep_model(50000);
    return seconds_of([&] { core::partition_graph(std::move(file.ops), file.settings); });
}

double sees_new_weights() {
    linear_data_t data;
    runner layer = runner_of(linear_layer());
    data.run(layer);
    std::ranges::fill(data.weights, 2.0F);
    return data.run(layer) == 2 * width ? 1 : 0;
}

double tells_models_apart() {
    linear_data_t data;
    runner first = runner_of(linear_layer(0)), second = runner_of(linear_layer(1));
    data.run(first);
    data.weights[77] = 2;
    return data.run(second) == width + 1 ? 1 : 0;
}

double survives_cache_going_off() {
    linear_data_t data;
    runner layer = runner_of(linear_layer());
    data.run(layer);
    api::set_constant_tensor_cache(0);
    data.result[0] = 0;
    return data.run(layer) == width ? 1 : 0;
}

struct case_t {
    const char *name;
    const char *unit; ///< Null for a verdict.
    double (*measure)();
    const char *target;
    bool runs_on_stock = true;
};

constexpr case_t cases[] = {
    {"growth over 200 row counts", "weights", growth_over_row_counts, "1.3"},
    {"growth over 8 loads of one network", "weights", growth_over_reloads, "1.3"},
    {"held after 20 models are gone", "MiB", held_after_models, "20"},
    {"growth over 2,000 decoding steps", "MiB", growth_over_decoding, "16"},
    {"growth of ResNet-50 over 200 sizes", "MiB", growth_over_image_sizes, "100"},
    {"compile of a new shape, MatMul", "us", [] { return compile_microseconds(linear_layer()); },
     "stock / 100"},
    {"compile of a new shape, attention", "us",
     [] { return compile_microseconds(decoding_step()); }, "stock / 100"},
    {"compile of a new length, 4-bit decoder", "% of a run", decoder_compile_percent, "2", false},
    {"partitioning 5,000 ops", "s", partitioning_seconds<5000>, ""},
    {"partitioning 50,000 ops", "s", partitioning_seconds<50000>, "10 times that", false},
    {"the same in the core alone", "s", core_partitioning_seconds, "1", false},
    {"new weights at a reused address", nullptr, sees_new_weights, "right"},
    {"a second model, one element apart", nullptr, tells_models_apart, "right"},
    {"cache turned off after compile", nullptr, survives_cache_going_off, "right"}};

std::string figure_of(const case_t &each, const std::filesystem::path &folder,
                      const settings_t &side) {
    const json_t reply = run_job("serving", {{"case", each.name}, {"workloads", folder}}, side);
    if (reply.contains("problem")) return reply.value("problem", "");
    const auto figure = reply.get<double>();
    return each.unit != nullptr ? text(std::setprecision(4), figure, ' ', each.unit)
           : figure == 1        ? "right"
                                : "wrong";
}

} // namespace

void print_serving_table(const std::filesystem::path &folder) {
    constexpr const char *row = "%-38s %20s %18s   %s\n";
    std::printf(row, "serving, constant cache on", "stock", "Graft", "target");
    for (const case_t &each : cases) {
        const std::string stock =
            each.runs_on_stock ? figure_of(each, folder, on_stock()) : "not run";
        std::printf(row, each.name, stock.c_str(), figure_of(each, folder, on_graft()).c_str(),
                    each.target);
        std::fflush(stdout);
    }
}

json_t serving_job(const json_t &request) {
    const auto *found = std::ranges::find(cases, request.value("case", ""), &case_t::name);
    require(found != std::end(cases), "there is no such serving case");
    workloads = request.value("workloads", "");
    api::set_constant_tensor_cache(1);
    return found->measure();
}

} // namespace graft::bench
