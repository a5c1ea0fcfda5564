#include "graft/graft.hpp"
#include "tests/support/random_graph.hpp"

#include "graft/graft.hpp"
#include "tests/support/checks.hpp"

namespace graft::test {
namespace {

TEST(RandomGraphs, MatchTheReferenceInNoMorePartitionsThanStock) {
    check_property([] {
        const auto [g, needs_stock] = draw_graph();
        expect_right_every_way(
            g, {.may_cancel = true, .backends = needs_stock ? "graft,stock" : "graft"});
        const size_t pieces = runner_t(g.file()).partitions().size();
        const scoped_setting_t stock("GRAFT_BACKENDS", "stock");
        EXPECT_LE(pieces, runner_t(g.file()).partitions().size());
    });
}

TEST(RandomGraphs, MatchTheReferenceInTheLargestPartitions) {
    check_property([] {
        const graph_file_t file = draw_graph().builder.file();
        runner_t runner(file, {.policy = largest_partitions, .guarded = true, .in_place = true});
        expect_right(file, runner, {.may_cancel = true});
    });
}

TEST(RandomGraphs, StayWithinTheWiderBoundsOfARelaxedMode) {
    const scoped_setting_t own_kernels("GRAFT_BACKENDS", "graft");
    check_property([] {
        auto [g, needs_stock] = draw_graph();
        RC_PRE(!needs_stock);
        g.settings.fpmath = dnnl_fpmath_mode_any;
        const graph_file_t file = g.file();
        runner_t runner(file, {.policy = largest_partitions, .guarded = true, .in_place = true});
        expect_right(file, runner, {.may_cancel = true});
    });
}

int64_t wild_number() {
    return pick<int64_t>(
        {0, -1, 1, 5, -7, int64_t{1} << 31, int64_t{1} << 62, INT64_MAX, INT64_MIN});
}

/// Changes every use of one tensor alike, so that the graph still links.
void spoil_tensor(graph_file_t &file, logical_tensor_t tensor) {
    switch (below(5)) {
    case 0: tensor.dims[below(3)] = wild_number(); break;
    case 1: tensor.layout.strides[below(3)] = wild_number(); break;
    case 2: tensor.data_type = static_cast<data_type_t>(below(16)); break;
    case 3:
        tensor.layout_type = pick<dnnl_graph_layout_type_t>(
            {dnnl_graph_layout_type_undef, dnnl_graph_layout_type_any});
        break;
    default:
        for (int axis = std::max(tensor.ndims, 0); axis < DNNL_MAX_NDIMS; ++axis)
            tensor.dims[axis] = tensor.layout.strides[axis] = 1;
        tensor.ndims = static_cast<int>(below(DNNL_MAX_NDIMS + 1));
    }
    for (op_t &op : file.ops)
        for (auto *list : {&op.inputs, &op.outputs})
            std::ranges::replace(*list, tensor.id, tensor, &logical_tensor_t::id);
}

void spoil_attribute(op_t &op) {
    if (op.attributes.empty()) return;
    attribute_t &value = std::next(op.attributes.begin(), below(op.attributes.size()))->second;
    if (auto *number = std::get_if<int64_t>(&value))
        *number = wild_number();
    else if (auto *list = std::get_if<shape_t>(&value); list && below(2) == 0)
        (*list)[below(list->size())] = wild_number();
    else if (list != nullptr)
        list->resize(below(14), 1);
    else if (auto *word = std::get_if<std::string>(&value))
        *word = pick<std::string>({"?", "NCX", "per_channel"});
    else if (auto *floats = std::get_if<std::vector<float>>(&value))
        floats->resize(below(4), NAN);
}

/// Partitions the graph and compiles what is supported, touching no data.
void compile_all(const graph_file_t &file) {
    const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
    std::map<size_t, api::logical_tensor> made;
    for (const api::partition &partition : harness::to_api(file).get_partitions()) {
        if (!partition.is_supported()) continue;
        std::vector inputs = partition.get_input_ports();
        for (api::logical_tensor &port : inputs)
            if (made.contains(port.get_id())) port = made.at(port.get_id());
        const auto compiled = partition.compile(inputs, partition.get_output_ports(), engine);
        for (const api::logical_tensor &port : partition.get_output_ports())
            made.emplace(port.get_id(), compiled.query_logical_tensor(port.get_id()));
    }
}

TEST(RandomGraphs, ASpoiledOneCompilesOrGetsAStatusWithItsCause) {
    const scoped_setting_t alone("GRAFT_BACKENDS", "graft");
    int refused = 0, drawn = 0;
    check_property([&] {
        graph_file_t file = draw_graph().builder.file();
        for (int64_t faults = 1 + below(3); faults > 0; --faults) {
            op_t &op = file.ops[below(file.ops.size())];
            switch (below(5)) {
            case 0: spoil_attribute(op); break;
            case 1: op.kind = pick(file.ops).kind; break;
            case 2: op.inputs[below(op.inputs.size())] = pick(pick(file.ops).inputs); break;
            default: spoil_tensor(file, pick(op.inputs));
            }
        }
        const dnnl_status_t status = status_of([&] { compile_all(file); });
        EXPECT_THAT(status,
                    testing::AnyOf(dnnl_success, dnnl_invalid_arguments, dnnl_invalid_graph,
                                   dnnl_invalid_graph_op, dnnl_invalid_shape, dnnl_unimplemented))
            << last_error();
        ++drawn;
        refused += status == dnnl_success ? 0 : 1;
    });
    EXPECT_GT(refused, drawn / 2);
}

TEST(RandomGraphs, ASpoiledCallGetsInvalidArgumentsAndTheNextOneWorks) {
    check_property([] {
        const graph_file_t file = draw_graph().builder.file();
        runner_t runner(file);
        runner.compile();
        const api::partition &partition = runner.partitions()[0];
        const dnnl::engine engine(dnnl::engine::kind::cpu, 0);
        dnnl::stream stream(engine);
        std::vector inputs = partition.get_input_ports(), outputs = partition.get_output_ports();
        // Stock checks neither counts nor addresses.
        RC_PRE(log_of([&] { partition.compile(inputs, outputs, engine); }).find("kernels=") !=
               std::string::npos);

        std::vector<api::tensor> sources, results;
        for (const auto &port : inputs)
            sources.emplace_back(port, engine, runner.storage(port.get_id()).data());
        for (const auto &port : outputs)
            results.emplace_back(port, engine, runner.storage(port.get_id()).data());
        const dnnl_status_t status = status_of([&] {
            switch (below(5)) {
            case 0:
                std::erase_if(inputs, [id = pick(inputs).get_id()](const auto &port) {
                    return port.get_id() == id;
                });
                break;
            case 1:
                inputs[0] = {inputs[0].get_id(), inputs[0].get_data_type(),
                             api::logical_tensor::layout_type::strided};
                break;
            case 2: sources.clear(); break;
            case 3: results.pop_back(); break;
            default: results[below(results.size())].set_data_handle(nullptr);
            }
            partition.compile(inputs, outputs, engine).execute(stream, sources, results);
        });
        EXPECT_EQ(status, dnnl_invalid_arguments);
        expect_right(file, runner, {.may_cancel = true});
    });
}

} // namespace
} // namespace graft::test
