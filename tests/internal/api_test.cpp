// Statuses of the C API, each beside what oneDNN's own function gives.
#include "backend/stock/stock_api.hpp"
#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

/// Makes calls on Graft or on oneDNN itself, and notes what comes back.
class script_t {
public:
    explicit script_t(bool on_stock) : on_stock_(on_stock) {}

    template <class Function, class... Arguments>
    void call(const char *written, Function own, Function stock, Arguments... arguments) {
        note(written, status_of([&] {
                 dnnl::error::wrap_c_api((on_stock_ ? stock : own)(arguments...), "");
             }));
    }
    template <class T>
    void note(const char *what, const T &value) {
        notes.push_back(text(what, " -> ", value));
    }

    std::vector<std::string> notes;

private:
    bool on_stock_;
};

#define CALL(name, ...)                                                                            \
    s.call(#name "(" #__VA_ARGS__ ")", &dnnl_graph_##name, GRAFT_STOCK(name), __VA_ARGS__)

void expect_same_as_stock(const std::function<void(script_t &)> &play) {
    script_t own(false), stock(true);
    play(own);
    play(stock);
    ASSERT_EQ(own.notes.size(), stock.notes.size());
    for (size_t i = 0; i < own.notes.size(); ++i)
        EXPECT_EQ(own.notes[i], stock.notes[i]) << "call " << i;
}

logical_tensor_t matrix(size_t id, int64_t rows = 4, int64_t cols = 4) {
    return described({.id = id}, {dnnl_f32, {rows, cols}, {cols, 1}});
}

void add(script_t &s, dnnl_graph_graph_t graph, size_t id, dnnl_graph_op_kind_t kind,
         const std::vector<logical_tensor_t> &inputs,
         const std::vector<logical_tensor_t> &outputs) {
    dnnl_graph_op_t op = nullptr;
    CALL(op_create, &op, id, kind, "");
    for (const logical_tensor_t &input : inputs)
        CALL(op_add_input, op, &input);
    for (const logical_tensor_t &output : outputs)
        CALL(op_add_output, op, &output);
    CALL(add_op, graph, op);
    CALL(op_destroy, op);
}

TEST(Api, OpCallsGiveStocksStatuses) {
    expect_same_as_stock([](script_t &s) {
        dnnl_graph_op_t op = nullptr;
        dnnl_graph_graph_t graph = nullptr;
        const logical_tensor_t x = matrix(0), y = matrix(1);
        const std::array<uint8_t, 2> flags = {1, 0};
        const float alpha = 1;
        size_t id = 0;
        CALL(op_create, nullptr, 1, dnnl_graph_op_elu, "");
        CALL(op_create, &op, 1, dnnl_graph_op_elu, nullptr);
        CALL(op_create, &op, 7, dnnl_graph_op_elu, "");
        CALL(op_get_id, op, nullptr);
        CALL(op_get_id, op, &id);
        s.note("id", id);
        CALL(op_add_input, op, nullptr);
        CALL(op_add_input, op, &x);
        CALL(op_add_output, op, &y);
        CALL(graph_create, &graph, dnnl_cpu);
        CALL(add_op, graph, nullptr);
        CALL(add_op, graph, op); // Without its required attribute.
        CALL(op_set_attr_f32, op, dnnl_graph_op_attr_alpha, nullptr, 1);
        CALL(op_set_attr_f32, op, dnnl_graph_op_attr_alpha, &alpha, 1);
        CALL(op_set_attr_bool, op, dnnl_graph_op_attr_keep_dims, flags.data(), 2);
        CALL(op_set_attr_str, op, dnnl_graph_op_attr_mode, "x", 0);
        CALL(add_op, graph, op);
        CALL(op_set_attr_bool, op, dnnl_graph_op_attr_keep_dims, flags.data(), 1);
        CALL(add_op, graph, op); // Wrong by now, but its id is taken.
        add(s, graph, 8, dnnl_graph_op_add, {x}, {y});
        add(s, graph, 9, dnnl_graph_op_last_symbol, {x}, {y});
        CALL(op_destroy, op);
        CALL(op_destroy, nullptr);
        CALL(graph_destroy, graph);
    });
}

TEST(Api, AScalarAttributeIsReadWhateverItsLength) {
    expect_same_as_stock([](script_t &s) {
        const logical_tensor_t x = matrix(0), y = matrix(1);
        const int64_t axis = 1;
        const float alpha = 1;
        for (const size_t length : {0, 1}) {
            dnnl_graph_graph_t graph = nullptr;
            dnnl_graph_op_t softmax = nullptr, elu = nullptr;
            CALL(graph_create, &graph, dnnl_cpu);
            CALL(op_create, &softmax, 0, dnnl_graph_op_softmax, "");
            CALL(op_create, &elu, 1, dnnl_graph_op_elu, "");
            CALL(op_set_attr_s64, softmax, dnnl_graph_op_attr_axis, &axis, length);
            CALL(op_set_attr_f32, elu, dnnl_graph_op_attr_alpha, &alpha, length);
            for (dnnl_graph_op_t op : {softmax, elu}) {
                CALL(op_add_input, op, &x);
                CALL(op_add_output, op, &y);
                CALL(add_op, graph, op);
                CALL(op_destroy, op);
            }
            CALL(graph_destroy, graph);
        }
    });
}

TEST(Api, GraphAndPartitionCallsGiveStocksStatuses) {
    expect_same_as_stock([](script_t &s) {
        dnnl_graph_graph_t graph = nullptr;
        dnnl_graph_partition_t partition = nullptr;
        dnnl_fpmath_mode_t mode{};
        std::array<logical_tensor_t, 3> ports{};
        std::array<size_t, 2> ids{};
        size_t count = 0;
        int flag = 0;
        CALL(graph_create_with_fpmath_mode, &graph, dnnl_cpu, dnnl_fpmath_mode_bf16);
        CALL(graph_get_fpmath_mode, graph, &mode, &flag);
        s.note("mode", mode);
        CALL(graph_get_fpmath_mode, graph, nullptr, &flag);
        add(s, graph, 0, dnnl_graph_op_multiply, {matrix(0), matrix(0)}, {matrix(1)});
        CALL(graph_filter, graph, dnnl_graph_partition_policy_fusion);
        CALL(graph_filter, nullptr, dnnl_graph_partition_policy_fusion);
        CALL(graph_finalize, nullptr);
        CALL(graph_finalize, graph);
        CALL(graph_finalize, graph);
        CALL(graph_is_finalized, graph, nullptr);
        CALL(graph_get_fpmath_mode, graph, &mode, &flag);
        CALL(graph_set_fpmath_mode, graph, mode, 0);
        add(s, graph, 1, dnnl_graph_op_relu, {matrix(1)}, {matrix(2)});
        CALL(graph_filter, graph, dnnl_graph_partition_policy_fusion);
        CALL(graph_get_partition_num, nullptr, &count);
        CALL(graph_get_partition_num, graph, &count);
        CALL(graph_get_partitions, graph, 0, &partition);
        CALL(graph_get_partitions, graph, 1, nullptr);
        CALL(graph_get_partitions, graph, count, &partition);
        CALL(graph_destroy, graph);
        CALL(partition_get_input_ports_num, partition, &count);
        s.note("input ports", count);
        CALL(partition_get_input_ports, partition, 3, ports.data());
        CALL(partition_get_input_ports, partition, 2, ports.data());
        CALL(partition_get_output_ports, partition, 1, nullptr);
        CALL(partition_get_ops, partition, 2, ids.data());
        CALL(partition_get_id, nullptr, &count);
        CALL(partition_destroy, partition);
        CALL(partition_destroy, nullptr);
        CALL(set_compiled_partition_cache_capacity, -1);
        CALL(set_constant_tensor_cache, -1);
        CALL(set_dump_mode, static_cast<dnnl_graph_dump_mode_t>(flag + 4));
        CALL(tensor_destroy, nullptr);
    });
}

using change_t = std::function<void(logical_tensor_t &)>;

TEST(Api, FinalizeFindsWhatStockFinds) {
    const std::vector<change_t> changes = {
        [](auto &) {},
        [](auto &t) { t.data_type = dnnl_bf16; },
        [](auto &t) { t.dims[0] = 5; },
        [](auto &t) { t.dims[0] = DNNL_GRAPH_UNKNOWN_DIM; },
        [](auto &t) { t.ndims = -1; },
        [](auto &t) { t.layout.strides[0] = 9; },
        [](auto &t) { t.layout_type = dnnl_graph_layout_type_any; },
        [](auto &t) { t.property = dnnl_graph_tensor_property_variable; }};
    expect_same_as_stock([&](script_t &s) {
        for (const bool has_cycle : {false, true})
            for (const change_t &change : changes) {
                dnnl_graph_graph_t graph = nullptr;
                logical_tensor_t again = matrix(1);
                change(again);
                CALL(graph_create, &graph, dnnl_cpu);
                add(s, graph, 0, dnnl_graph_op_wildcard, {matrix(0)}, {matrix(1)});
                add(s, graph, 1, dnnl_graph_op_wildcard, {again}, {matrix(has_cycle ? 0 : 2)});
                CALL(graph_finalize, graph);
                CALL(graph_destroy, graph);
            }
    });
}

/// Compiles MatMul and ReLU, [4,6] by [6,8], after a change to one of the three ports.
dnnl_status_t compile_status(const char *backends, size_t port, const change_t &change,
                             bool declare_inner = false) {
    const scoped_setting_t chosen("GRAFT_BACKENDS", backends);
    builder_t g;
    const size_t product = g.op(MatMul, {g.input({4, 6}), g.input({6, 8})});
    if (declare_inner) g.declare(product, {4, 8});
    const size_t y = g.op(ReLU, {product});
    std::array ports = {g[0], g[1], g[y]};
    change(ports.at(port));
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    return status_of([&] {
        using lt = api::logical_tensor;
        harness::to_api(g.file()).get_partitions().at(0).compile(
            {lt(ports[1]), lt(ports[0]), lt(matrix(99))}, {lt(ports[2])}, engine);
    });
}

TEST(Api, CompileGivesStocksStatusAndNamesTheCause) {
    const auto shaped = [](int64_t rows, int64_t cols) {
        return [=](logical_tensor_t &t) { t = matrix(t.id, rows, cols); };
    };
    const std::vector<std::tuple<size_t, change_t, dnnl_status_t, const char *>> cases = {
        {0, shaped(9, 6), dnnl_success, ""},
        {0, shaped(0, 6), dnnl_success, ""},
        {1, [](auto &t) { t.layout_type = dnnl_graph_layout_type_any; }, dnnl_success, ""},
        {0, [](auto &t) { t.id = 50; }, dnnl_invalid_arguments, "input 0 is missing"},
        {2, [](auto &t) { t.id = 50; }, dnnl_invalid_arguments, "output 3 is missing"},
        {0, [](auto &t) { t.dims[0] = DNNL_GRAPH_UNKNOWN_DIM; }, dnnl_invalid_arguments,
         "unknown shape"},
        {0, [](auto &t) { t.layout.strides[0] = DNNL_GRAPH_UNKNOWN_DIM; }, dnnl_invalid_arguments,
         "unknown strides"},
        {1, [](auto &t) { t.layout_type = dnnl_graph_layout_type_undef; }, dnnl_invalid_arguments,
         "layout undef"},
        {0, [](auto &t) { t.data_type = dnnl_data_type_undef; }, dnnl_invalid_arguments,
         "no data type"},
        {0, shaped(4, 7), dnnl_invalid_shape, "K is 7 in the source and 6"},
        {2, shaped(4, 9), dnnl_invalid_shape, "is given as [4,9] but its op yields [4,8]"},
        {2, shaped(-1, 8), dnnl_invalid_shape, "is given as [-1,8]"}};
    for (const auto &[port, change, status, cause] : cases) {
        SCOPED_TRACE(cause);
        EXPECT_EQ(compile_status("stock", port, change), status);
        EXPECT_EQ(compile_status("graft", port, change), status);
        EXPECT_THAT(last_error(), HasSubstr(cause));
    }
    for (const char *backends : {"stock", "graft"})
        EXPECT_EQ(compile_status(backends, 0, shaped(9, 6), true), dnnl_invalid_shape);
}

TEST(Api, ACompileInWhichStockThrowsLeavesItsCacheSound) {
    const auto unknown_strides = [](auto &t) { t.layout.strides[0] = DNNL_GRAPH_UNKNOWN_DIM; };
    for (int attempt = 0; attempt < 2; ++attempt)
        EXPECT_EQ(compile_status("stock", 0, unknown_strides), dnnl_invalid_arguments);
    EXPECT_EQ(api::get_compiled_partition_cache_capacity(), 1024);
    api::set_compiled_partition_cache_capacity(0);
    api::set_compiled_partition_cache_capacity(1024);
}

TEST(Api, CompileRefusesLayoutsThatCannotBeRight) {
    EXPECT_EQ(compile_status("graft", 0, [](auto &t) { t.dims[0] = int64_t{1} << 62; }),
              dnnl_invalid_shape);
    EXPECT_THAT(last_error(), HasSubstr("too large"));
    EXPECT_EQ(compile_status("graft", 0, [](auto &t) { t.layout.strides[0] = -6; }),
              dnnl_invalid_arguments);
    EXPECT_EQ(
        compile_status("graft", 2, [](auto &t) { t = described(t, {dnnl_f32, {4, 8}, {4, 1}}); }),
        dnnl_invalid_arguments);
    EXPECT_THAT(last_error(), HasSubstr("overlap"));
}

TEST(Api, ExecuteBindsByPositionAndRefusesMissingTensors) {
    builder_t g;
    const size_t x = g.input({2}), y = g.input({2}), z = g.op(Subtract, {x, y});
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    dnnl::stream stream(engine);
    const api::logical_tensor first(g[x]), second(g[y]);
    const api::partition partition(harness::to_api(g.file().ops[0]), dnnl::engine::kind::cpu);
    const auto compiled = partition.compile({second, first}, {api::logical_tensor(g[z])}, engine);
    EXPECT_EQ(compiled.query_logical_tensor(z).get_dims(), shape_t{2});
    EXPECT_EQ(compiled.query_logical_tensor(77).get_id(), SIZE_MAX);

    std::array<float, 2> ones = {1, 1}, tens = {10, 20}, result{};
    const auto tensor = [&](void *data) { return api::tensor(first, engine, data); };
    compiled.execute(stream, {tensor(ones.data()), tensor(tens.data())}, {tensor(result.data())});
    EXPECT_EQ(result, (std::array<float, 2>{9, 19}));

    EXPECT_EQ(status_of([&] {
                  compiled.execute(stream, {tensor(ones.data())}, {tensor(result.data())});
              }),
              dnnl_invalid_arguments);
    EXPECT_THAT(last_error(), HasSubstr("no tensor for input 0"));
    EXPECT_EQ(status_of([&] {
                  compiled.execute(stream, {tensor(ones.data()), tensor(nullptr)},
                                   {tensor(result.data())});
              }),
              dnnl_invalid_arguments);
    EXPECT_THAT(last_error(), HasSubstr("has no data"));
}

TEST(Api, ALoneBatchNormOffersNoInPlacePairAsOnStock) {
    builder_t g;
    const size_t parameter = g.input({8});
    g.op(BatchNormInference, {g.input({2, 4, 8}), parameter, parameter, parameter, parameter},
         {{attr_t::epsilon, 1e-5F}});
    runner_t runner(g.file());
    runner.compile();
    EXPECT_THAT(runner.compiled(0).get_inplace_ports(), testing::IsEmpty());
}

TEST(Api, EmptyTensorsRunAndKOfZeroDoesNot) {
    builder_t g;
    const size_t scale = g.op(Exp, {g.input({8})});
    g.op(End, {scale});
    g.op(Multiply, {g.gated_mlp(g.input({0, 8}), 8, 16), scale});
    expect_right_every_way(g);

    builder_t empty_sum;
    empty_sum.op(MatMul, {empty_sum.input({3, 0}, {1, 1}), empty_sum.input({0, 4})});
    EXPECT_EQ(status_of([&] { runner_t(empty_sum.file()).compile(); }), dnnl_invalid_graph_op);
}

TEST(Api, AHostScalarMayDifferOnEachExecute) {
    builder_t g;
    const size_t scale = g.host_scalar();
    g.op(Multiply, {g.input({3, 9}), scale});
    runner_t runner(g.file());
    for (const double value : {2.0, -7.5})
        expect_right(g.file(), runner,
                     {.prepare = [&](const runner_t &r) { r.set(scale, {value}); }});
}

} // namespace
} // namespace graft::test
