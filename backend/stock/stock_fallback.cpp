#include "backend/stock/stock_fallback.hpp"

#include "backend/stock/stock_backend.hpp"
#include "backend/stock/stock_filter.hpp"
#include "backend/stock/stream_threads.hpp"
#include "graph/op_classes.hpp"
#include "graph/shapes.hpp"
#include "runtime/log.hpp"

namespace graft {
namespace {

class stock_kernel_t final : public kernel_base_t {
public:
    /// Compiles the unit for the tensors that the graph's values declare.
    stock_kernel_t(const graph_t &graph, const stock_unit_t &unit, dnnl_engine_t engine)
        : engine_(engine), inputs_(graph, unit.inputs(graph)),
          outputs_(graph, unit.outputs(graph)) {
        if (!unit.handle)
            fail(dnnl_unimplemented, "stock does not support ", *graph.nodes[unit.nodes[0]].op);
        auto inputs = pointers_to(inputs_.tensors);
        auto outputs = pointers_to(outputs_.tensors);
        executable_ = std::make_unique<stock_executable_t>(
            unit.handle, compile_request_t{{inputs, outputs}, engine, nullptr});
        for (logical_tensor_t &output : outputs_.tensors)
            output = query(output.id);
    }

    const char *name() const override { return "stock"; }
    logical_tensor_t query(size_t id) const { return executable_->query(id); }

private:
    struct ports_t {
        ports_t(const graph_t &graph, const indices_t &values) : buffers(values) {
            for (const int value : values)
                tensors.push_back(graph.values[value].declared);
        }

        indices_t buffers;
        std::vector<logical_tensor_t> tensors;
    };

    refusal_t compile_impl(const context_t &context) override {
        for (const int buffer : inputs_.buffers)
            will_read(context.tensors[buffer]);
        for (const int buffer : outputs_.buffers)
            will_write(context.tensors[buffer]);
        scratchpad_ = reserve_shared(executable_->scratchpad_bytes());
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
        auto inputs = wrap_all(inputs_);
        auto outputs = wrap_all(outputs_);
        // A plan with foreign kernels forms no team, so these are the stream's own threads.
        const auto &threads = dynamic_cast<const stream_threads_t &>(call.threads());
        const_dnnl_graph_tensor_t scratchpad = nullptr;
        if (scratch_size().bytes() != 0)
            scratchpad =
                wrap(byte_vector(scratch_size().bytes()), scratchpad_.in(call.frame().scratch));
        executable_->execute({threads.stream(), inputs, outputs, scratchpad});
    }

    dnnl_engine_t engine_;
    shared_scratch_t scratchpad_;
    ports_t inputs_;
    ports_t outputs_;
    std::unique_ptr<stock_executable_t> executable_;
};

/// What the program gave for the value, or null if it is no port.
const logical_tensor_t *given_for(const core::ports_t &ports, int value) {
    const auto found = std::ranges::find(ports, value, &core::port_t::value);
    return found == ports.end() ? nullptr : found->given;
}

/// The tensor as it is in this compile.
logical_tensor_t concrete(const context_t &context, const core::ports_t &ports, int value) {
    const logical_tensor_t *given = given_for(ports, value);
    if (given != nullptr && core::is_opaque(*given)) return *given;
    logical_tensor_t tensor =
        described(context.graph.values[value].declared, context.tensors[value]);
    // Host scalars arrive as ordinary data, which more of stock's kernels take.
    tensor.property = context.tensors[value].constant ? dnnl_graph_tensor_property_constant
                                                      : dnnl_graph_tensor_property_variable;
    return tensor;
}

/// A tensor that an op makes, with as much as the program has said of it. Where the layout is
/// open, stock may choose the strides, but no opaque layout, which a plan could not describe.
logical_tensor_t as_requested(const graph_t &graph, const core::ports_t &ports, int value) {
    const logical_tensor_t *given = given_for(ports, value);
    if (given != nullptr && given->layout_type != dnnl_graph_layout_type_any) return *given;
    logical_tensor_t tensor = given != nullptr ? *given : graph.values[value].declared;
    tensor.layout_type = dnnl_graph_layout_type_strided;
    std::ranges::fill(tensor.layout.strides, DNNL_GRAPH_UNKNOWN_DIM);
    return tensor;
}

/// The graph with other descriptions of its tensors, in its ops too.
graph_t redeclared(graph_t graph, function_ref_t<logical_tensor_t(int value)> describe) {
    for (int value = 0; value < graph.value_count(); ++value)
        graph.values[value].declared = describe(value);
    for (node_t &node : graph.nodes) {
        op_t op = *node.op;
        const auto declared = [&](int value) { return graph.values[value].declared; };
        std::ranges::transform(node.inputs, op.inputs.begin(), declared);
        std::ranges::transform(node.outputs, op.outputs.begin(), declared);
        node.op = std::make_shared<op_t>(std::move(op));
    }
    return graph;
}

/// Stock's fusions of these ops crash or go wrong on some graphs:
/// - It takes quantized products around a SoftMax for attention, whatever its axis.
/// - After a SoftMax along an inner axis, it may broadcast an operand along the wrong one.
/// - It takes the quantized ops around a pool for a chain, even if they fork.
bool is_safe_to_fuse(const graph_t &graph) {
    return std::ranges::none_of(graph.nodes, [](const node_t &node) {
        return kinds_t{kind_t::SoftMax, ops::pools}.has(node.kind());
    });
}

kernel_list_t lower_units(context_t &context, const core::ports_t &ports, dnnl_engine_t engine,
                          bool fuse) {
    graph_t graph = redeclared(context.graph, [&](int value) {
        const value_t &found = context.graph.values[value];
        return found.is_input() ? concrete(context, ports, value)
                                : as_requested(context.graph, ports, value);
    });
    kernel_list_t kernels;
    for (const stock_unit_t &unit : filter_with_stock(graph, fuse)) {
        auto kernel = std::make_unique<stock_kernel_t>(graph, unit, engine);
        for (const int value : unit.outputs(graph)) {
            logical_tensor_t &output = graph.values[value].declared;
            output = kernel->query(output.id);
            tensor_t &tensor = context.tensors[value];
            tensor.dims = dims_of(output);
            tensor.strides = strides_of(output);
            if (tensor.strides.empty()) tensor.strides = dense_strides(tensor.dims);
            check_extent(output.id, tensor.dims, tensor.strides);
        }
        kernel->compile(context);
        kernels.push_back(std::move(kernel));
    }
    return kernels;
}

/// Appends a kernel for one op, whose tensors all have their shapes.
void lower_op(const context_t &context, const core::ports_t &ports, dnnl_engine_t engine, int node,
              kernel_list_t &kernels) {
    const graph_t graph =
        redeclared(context.graph, [&](int value) { return concrete(context, ports, value); });
    const graph_t alone = graph.subgraph({&node, 1});
    const stock_unit_t unit{.nodes = {node}, .handle = filter_with_stock(alone, false)[0].handle};
    emit<stock_kernel_t>(context, kernels, graph, unit, engine);
}

/// The whole graph as stock would run it on its own. Only the inputs need shapes: the other tensors
/// get theirs from stock.
kernel_list_t lower_all(context_t &context, const core::ports_t &ports, dnnl_engine_t engine) {
    if (context.graph.node_count() > 1 && is_safe_to_fuse(context.graph)) {
        try {
            return lower_units(context, ports, engine, true);
        } catch (const failure_t &failure) {
            // Single ops will not mend a shape.
            if (failure.status() == dnnl_invalid_shape) throw;
            log("the ops run one by one, as ", failure.what());
        }
    }
    return lower_units(context, ports, engine, false);
}

} // namespace

std::shared_ptr<const core::plan_t> plan_with_stock(const core::segment_t &segment,
                                                    const core::ports_t &ports,
                                                    const core::plan_options_t &options,
                                                    const declined_t &declined,
                                                    dnnl_engine_t engine) {
    std::shared_ptr<const core::plan_t> plan;
    dnnl_status_t status = declined.status();
    std::string cause = declined.what();
    if (dynamic_cast<const core::op_declined_t *>(&declined) != nullptr) {
        log("stock runs an op that Graft declines: ", cause);
        const auto lower = [&](const context_t &context, int node, kernel_list_t &kernels) {
            lower_op(context, ports, engine, node, kernels);
        };
        try {
            plan = segment.plan_with(ports, options, lower);
        } catch (const failure_t &failure) {
            // Stock has some ops only as parts of a fusion.
            status = failure.status();
            cause += text("; ", failure.what());
        }
    }
    if (plan == nullptr) {
        log("stock is asked for a partition that Graft declines: ", cause);
        context_t context{segment.graph(), core::tensors_of_ports(segment.graph(), ports)};
        try {
            kernel_list_t kernels = lower_all(context, ports, engine);
            plan = std::make_shared<core::plan_t>(std::move(context), std::move(kernels), cause);
        } catch (const failure_t &failure) {
            fail(status, cause, "; ", failure.what());
        }
    }
    if (options.is_verbose) segment.log_plan(*plan, ports, options, false);
    return plan;
}

} // namespace graft
