#include "backend/stock/stock_backend.hpp"

#include "backend/cache_control.hpp"
#include "backend/partitioner.hpp"

namespace graft {
namespace {

class stock_compilable_t final : public compilable_t {
public:
    stock_compilable_t(const graph_t &graph, const stock_unit_t &unit) : partition_(unit.handle) {
        for (const int input : unit.inputs(graph))
            input_ids_.push_back(graph.values[input].declared.id);
    }

    std::shared_ptr<const executable_t> compile(const compile_request_t &request) const override {
        // Some of stock's kernels read their ports before it has counted them.
        for (const size_t id : input_ids_)
            request.position_of(id, true);
        require(!request.outputs.empty(), "the list of outputs given to compile is empty");
        return std::make_shared<stock_executable_t>(partition_, request);
    }

private:
    std::shared_ptr<dnnl_graph_partition> partition_;
    std::vector<size_t> input_ids_;
};

class stock_backend_t final : public backend_t {
public:
    std::string_view name() const override { return "stock"; }

    void claim(partitioner_t &partitioner) const override {
        for (const int group : partitioner.free_groups()) {
            const indices_t &nodes = partitioner.groups().members(group);
            const stock_unit_t &unit = partitioner.unit_of(nodes[0]);
            if (unit.handle && unit.nodes.size() == nodes.size())
                partitioner.take({{group}}, *this,
                                 std::make_shared<stock_compilable_t>(partitioner.graph(), unit));
        }
    }
};

std::vector<logical_tensor_t> copies_of(std::span<const logical_tensor_t *> tensors) {
    std::vector<logical_tensor_t> copies;
    for (const logical_tensor_t *tensor : tensors)
        copies.push_back(*tensor);
    return copies;
}

} // namespace

std::shared_ptr<const backend_t> make_stock_backend() {
    return std::make_shared<stock_backend_t>();
}

stock_executable_t::stock_executable_t(std::shared_ptr<dnnl_graph_partition> partition,
                                       const compile_request_t &request)
    : partition_(std::move(partition)), inputs_(copies_of(request.inputs)),
      outputs_(copies_of(request.outputs)), engine_(request.engine) {
    dnnl_engine_kind_t engine_kind = dnnl_cpu;
    dnnl_engine_get_kind(engine_, &engine_kind);
    const auto steady = hold_cache_settings();
    needs_constant_cache_ = engine_kind == dnnl_cpu && constant_cache_t::instance().enabled();
    may_cache_constants_ = needs_constant_cache_ || engine_kind != dnnl_cpu;
    compiled_ = compile();
}

stock_handle_t<dnnl_graph_compiled_partition> stock_executable_t::compile() const {
    dnnl_graph_compiled_partition_t created = nullptr;
    GRAFT_CALL_STOCK(compiled_partition_create, &created, partition_.get());
    stock_handle_t<dnnl_graph_compiled_partition> compiled(created);
    auto inputs = pointers_to(inputs_);
    auto outputs = pointers_to(outputs_);
    try {
        GRAFT_CALL_STOCK(partition_compile, partition_.get(), created, inputs.size(), inputs.data(),
                         outputs.size(), outputs.data(), engine_);
    } catch (const stock_exception_t &) {
        // A compile that throws leaves a key in stock's cache that points into the partition, and
        // evicting it after the partition is gone would crash.
        flush_stock_compiled_cache();
        throw;
    }
    return compiled;
}

void stock_executable_t::execute(const execute_request_t &request) const {
    const auto steady = hold_cache_settings();
    const bool is_stranded = needs_constant_cache_ && !constant_cache_t::instance().enabled();
    if (is_stranded) std::call_once(uncached_once_, [&] { uncached_ = compile(); });
    const auto *compiled = is_stranded ? uncached_.get() : compiled_.get();

    auto [stream, inputs, outputs, scratchpad] = request;
    if (may_cache_constants_) {
        for (size_t i = 0; i < std::min(inputs.size(), inputs_.size()); ++i) {
            if (inputs_[i].property != dnnl_graph_tensor_property_constant) continue;
            void *data = nullptr;
            if (dnnl_graph_tensor_get_data_handle(inputs[i], &data) == dnnl_success)
                note_stock_constant(data);
        }
    }
    // Where stock has both, its first version calls the second by name and so lands in Graft.
    if (GRAFT_STOCK(compiled_partition_execute_v2) == nullptr)
        GRAFT_CALL_STOCK(compiled_partition_execute, compiled, stream, inputs.size(), inputs.data(),
                         outputs.size(), outputs.data());
    else
        GRAFT_CALL_STOCK(compiled_partition_execute_v2, compiled, stream, inputs.size(),
                         inputs.data(), outputs.size(), outputs.data(),
                         is_stranded ? nullptr : scratchpad);
}

logical_tensor_t stock_executable_t::query(size_t id) const {
    logical_tensor_t port{};
    GRAFT_CALL_STOCK(compiled_partition_query_logical_tensor, compiled_.get(), id, &port);
    return port;
}

std::span<const dnnl_graph_inplace_pair_t> stock_executable_t::inplace_pairs() const {
    size_t count = 0;
    const dnnl_graph_inplace_pair_t *pairs = nullptr;
    GRAFT_CALL_STOCK(compiled_partition_get_inplace_ports, compiled_.get(), &count, &pairs);
    return {pairs, count};
}

int64_t stock_executable_t::scratchpad_bytes() const {
    if (GRAFT_STOCK(compiled_partition_get_scratchpad_logical_tensor) == nullptr) return 0;
    logical_tensor_t bytes{};
    GRAFT_CALL_STOCK(compiled_partition_get_scratchpad_logical_tensor, compiled_.get(), &bytes);
    return bytes.dims[0];
}

} // namespace graft
