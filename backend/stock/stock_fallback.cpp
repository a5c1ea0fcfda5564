#include "backend/stock/stock_fallback.hpp"

#include "backend/stock/stock_backend.hpp"
#include "backend/stock/stock_filter.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

class stock_kernel_t final : public kernel_base_t {
public:
    stock_kernel_t(const graph_t &graph, const stock_unit_t &unit, dnnl_engine_t engine)
        : engine_(engine) {
        for (const int node : unit.nodes) {
            for (const int input : graph.nodes[node].inputs)
                if (!contains(unit.nodes, graph.values[input].producer)) inputs_.add(graph, input);
            for (const int output : graph.nodes[node].outputs)
                if (graph.escapes(output, span_of(unit.nodes))) outputs_.add(graph, output);
        }
        auto inputs = pointers_to(inputs_.tensors), outputs = pointers_to(outputs_.tensors);
        executable_ = std::make_unique<stock_executable_t>(
            unit.handle, compile_request_t{inputs, outputs, engine});
    }

    const char *name() const override { return "stock"; }

private:
    struct ports_t {
        indices_t buffers;
        std::vector<logical_tensor_t> tensors;

        void add(const graph_t &graph, int value) {
            buffers.push_back(value);
            tensors.push_back(graph.values[value].declared);
        }
    };

    refusal_t compile_impl(const context_t &context) override {
        for (const int buffer : inputs_.buffers)
            will_read(context.tensors[buffer]);
        for (const int buffer : outputs_.buffers)
            will_write(context.tensors[buffer]);
        reserve_scratch(executable_->scratchpad_bytes());
        return nullptr;
    }

    void execute_impl(const call_t &call) const override {
        std::vector<stock_handle_t<dnnl_graph_tensor>> owners;
        const auto wrap = [&](const logical_tensor_t &description, std::byte *data) {
            dnnl_graph_tensor_t created = nullptr;
            GRAFT_CALL_STOCK(tensor_create, &created, &description, engine_, data);
            return const_dnnl_graph_tensor_t{owners.emplace_back(created).get()};
        };
        const auto wrap_all = [&](const ports_t &ports) {
            std::vector<const_dnnl_graph_tensor_t> tensors(ports.buffers.size());
            for (size_t i = 0; i < tensors.size(); ++i)
                tensors[i] = wrap(ports.tensors[i], call.frame().buffers[ports.buffers[i]]);
            return tensors;
        };
        owners.reserve(inputs_.buffers.size() + outputs_.buffers.size() + 1);
        auto inputs = wrap_all(inputs_), outputs = wrap_all(outputs_);
        executable_->execute({call.stream(), inputs, outputs,
                              scratch_bytes() == 0
                                  ? nullptr
                                  : wrap(byte_vector(scratch_bytes()), call.frame().scratch)});
    }

    dnnl_engine_t engine_;
    ports_t inputs_, outputs_;
    std::unique_ptr<stock_executable_t> executable_;
};

/// The graph with every tensor as it is in this compile.
graph_t specialized(const context_t &context, const compile_request_t &request) {
    graph_t graph = context.graph;
    for (int index = 0; index < graph.value_count(); ++index) {
        logical_tensor_t &tensor = graph.values[index].declared;
        tensor = described(tensor, context.tensors[index]);
        // Host scalars arrive as ordinary data, which more of stock's kernels take.
        tensor.property = context.tensors[index].constant ? dnnl_graph_tensor_property_constant
                                                          : dnnl_graph_tensor_property_variable;
        for (const auto ports : {request.inputs, request.outputs})
            for (const logical_tensor_t *port : ports)
                if (port->id == tensor.id && port->layout_type == dnnl_graph_layout_type_opaque)
                    tensor = *port;
    }
    for (node_t &node : graph.nodes) {
        op_t op = *node.op;
        const auto declared = [&](int value) { return graph.values[value].declared; };
        std::ranges::transform(node.inputs, op.inputs.begin(), declared);
        std::ranges::transform(node.outputs, op.outputs.begin(), declared);
        node.op = std::make_shared<op_t>(std::move(op));
    }
    return graph;
}

kernel_list_t lower(const context_t &context, const graph_t &graph, dnnl_engine_t engine, bool fuse,
                    own_lowering_t lower_own) {
    kernel_list_t kernels;
    for (const stock_unit_t &unit : filter_with_stock(graph, fuse)) {
        if (!fuse && lower_own(unit.nodes[0], kernels)) continue;
        if (!unit.handle)
            fail(dnnl_unimplemented, "stock does not support ", *graph.nodes[unit.nodes[0]].op);
        emit<stock_kernel_t>(context, kernels, graph, unit, engine);
    }
    return kernels;
}

} // namespace

bool breaks_stock_fusion(const graph_t &graph, std::span<const int> nodes) {
    const auto has = [&](kinds_t kinds) {
        return std::ranges::any_of(nodes,
                                   [&](int node) { return kinds.has(graph.nodes[node].kind()); });
    };
    const auto reads_of = [&](int node) {
        int64_t reads = 0;
        for (const int reader : nodes)
            reads += std::ranges::count(graph.nodes[reader].inputs, graph.nodes[node].outputs[0]);
        return reads;
    };
    const bool is_quantized = has(ops::dequantizers);
    const bool pools_codes = is_quantized && has(ops::pools) && !has(kind_t::Convolution);
    return std::ranges::any_of(nodes, [&](int node) {
        const op_t &op = *graph.nodes[node].op;
        if (op.kind == kind_t::SoftMax && !runs_along_last_axis(op, op.inputs[0].ndims))
            return is_quantized || (!has(kind_t::MatMul) && reads_of(node) > 0);
        return pools_codes && reads_of(node) > 1;
    });
}

kernel_list_t lower_with_stock(const context_t &context, const compile_request_t &request,
                               own_lowering_t lower_own) {
    const graph_t graph = specialized(context, request);
    if (breaks_stock_fusion(graph, graph.local_order()))
        return lower(context, graph, request.engine, false, lower_own);
    try {
        return lower(context, graph, request.engine, true, lower_own);
    } catch (const failure_t &failure) {
        if (graph.node_count() == 1) throw;
        log("the ops run one by one, as ", failure.what());
        return lower(context, graph, request.engine, false, lower_own);
    }
}

} // namespace graft
