// A region's way through the core's partition API, on PyTorch's OpenMP threads.
#include <mutex>
#include <utility>

#include "graph/op_definition.hpp"
#include "python/native/calls.hpp"
#include "python/native/handles.hpp"
#include "runtime/openmp_threads.hpp"

namespace graft::python {

namespace {

/// All regions share their scratch, which goes with the last of them.
std::shared_ptr<scratch_pool_t> shared_scratch() {
    static std::mutex mutex;
    static std::weak_ptr<scratch_pool_t> current;
    const std::scoped_lock lock(mutex);
    std::shared_ptr<scratch_pool_t> pool = current.lock();
    if (pool == nullptr) current = pool = std::make_shared<scratch_pool_t>();
    return pool;
}

void set_attribute(op_t &op, const attribute_value_t &given) {
    const auto name = parsed<attr_t>(given.name);
    const attribute_definition_t *definition = find_definition(op.kind)->find_attribute(name);
    if (definition == nullptr) fail(dnnl_invalid_graph_op, op, " has no attribute ", given.name);

    const integers_t integers(given.integers, given.integers + given.count);
    attribute_t &value = op.attributes[name];
    switch (definition->type) {
    case attribute_type_t::f32: value = static_cast<float>(given.number); break;
    case attribute_type_t::string: value = std::string(given.word); break;
    case attribute_type_t::boolean: value = integers.at(0) != 0; break;
    case attribute_type_t::s64: value = integers.at(0); break;
    default: value = integers;
    }
    for (size_t position = 0; position < integers.size(); ++position)
        if (given.sizes[position] >= 0)
            op.open_sizes.push_back({name, position, static_cast<size_t>(given.sizes[position])});
}

std::vector<op_t> ops_of(const graph_description_t &graph) {
    const auto tensor = [&](int64_t id) { return logical_tensor_of(id, graph.tensors[id]); };
    std::vector<op_t> ops;
    for (const op_description_t &given : std::span(graph.ops, graph.op_count)) {
        op_t op{.id = ops.size(), .kind = parsed<kind_t>(given.kind), .name = given.name};
        for (const int64_t input : std::span(given.inputs, given.input_count))
            op.inputs.push_back(tensor(input));
        op.outputs = {tensor(given.output)};
        for (const attribute_value_t &attribute :
             std::span(given.attributes, given.attribute_count))
            set_attribute(op, attribute);
        ops.push_back(std::move(op));
    }
    return ops;
}

std::string fusions_of(const core::partition_t &partition) {
    std::string lines;
    for (const graph_t *segment : partition.segment_graphs())
        for (const node_t &node : segment->nodes)
            lines += text(name_of(node.kind()), &node == &segment->nodes.back() ? '\n' : '+');
    return lines;
}

std::shared_ptr<const core::partition_t> sole_partition(const graph_description_t &graph) {
    const graph_settings_t settings{.fpmath = parsed<dnnl_fpmath_mode_t>(graph.fpmath),
                                    .fpmath_applies_to_int = true};
    const std::vector<size_t> outputs(graph.ports + graph.input_count,
                                      graph.ports + graph.port_count);
    return core::partition_whole(ops_of(graph), outputs, settings);
}

class forwarding_observer_t final : public kernel_observer_t {
public:
    explicit forwarding_observer_t(observer_t observer) : observer_(observer) {}

    void begin(const char *kernel) override { observer_(kernel); }
    void end() override { observer_(nullptr); }

private:
    observer_t observer_;
};

} // namespace

const char *graft_py_make_program(const graph_description_t *graph, program_t **program) {
    return cause_of_failure([&] {
        // This cache serves the package alone, which forgets an entry when its weight goes.
        static std::once_flag enabling;
        std::call_once(enabling, core::set_constant_cache_bytes, SIZE_MAX);
        const auto partition = sole_partition(*graph);
        *program = new program_t{.partition = partition,
                                 .port_ids = {graph->ports, graph->ports + graph->port_count},
                                 .input_count = static_cast<size_t>(graph->input_count),
                                 .memory = shared_scratch(),
                                 .owner = std::make_shared<core::owner_t>(),
                                 .fusions = fusions_of(*partition)};
    });
}

void graft_py_free_program(program_t *program) {
    delete program;
}

const char *graft_py_fusions(const program_t *program) {
    return program->fusions.c_str();
}

const char *graft_py_compile(const program_t *program, const layout_t *ports, const int64_t *sizes,
                             int64_t size_count, int64_t threads, const owner_t *owner,
                             executable_t **executable) {
    return cause_of_failure([&] {
        std::vector<logical_tensor_t> tensors;
        tensors.reserve(program->port_ids.size());
        for (const size_t id : program->port_ids)
            tensors.push_back(logical_tensor_of(id, ports[tensors.size()]));
        std::vector<const logical_tensor_t *> list = pointers_to(tensors);
        const core::port_lists_t lists{.inputs = std::span(list).first(program->input_count),
                                       .outputs = std::span(list).subspan(program->input_count),
                                       .sizes = std::span(sizes, size_count)};
        const core::host_t host{static_cast<int>(threads), program->memory};

        executable_t made{program->partition->compile(
            lists, host, owner == nullptr ? program->owner : owner->core)};
        for (const auto &port : made.compiled.ports())
            made.positions.push_back(port.position + (port.is_input ? 0 : program->input_count));
        *executable = new executable_t(std::move(made));
    });
}

void graft_py_free_executable(executable_t *executable) {
    delete executable;
}

const char *graft_py_execute(const executable_t *executable, std::byte *const *addresses,
                             observer_t observer) {
    return cause_of_failure([&] {
        small_vector_t<std::byte *, 512> by_port;
        for (const size_t position : executable->positions)
            by_port.push_back(addresses[position]);
        forwarding_observer_t forwarding(observer);
        executable->compiled.execute(openmp_threads_t(),
                                     {.addresses = {by_port.data(), by_port.size()},
                                      .observer = observer == nullptr ? nullptr : &forwarding});
    });
}

} // namespace graft::python
